"""Tumour mutations and ATAC-seq counts that go with a simulated plasma study."""

import numpy as np
import pandas as pd

from methylmark.simulate.mutated_plasma import BLOOD, CANCER_TYPES, World


def tumor_mutations(world: World, *, n_tumors: int = 8, rng: np.random.Generator) -> pd.DataFrame:
    """A row per mutation of `n_tumors` tumours of each type: ``sample``, ``cancer_type``, ``chrom`` and ``pos``."""
    tumors = [
        world.mutations(name, rng).assign(sample=f"simulated_{name}_tumor_{i + 1}", cancer_type=name)
        for name in CANCER_TYPES
        for i in range(n_tumors)
    ]
    table = world.located(pd.concat(tumors))
    return table.assign(pos=table["position"] + 1)[["sample", "cancer_type", "chrom", "pos", "ref", "alt"]]


def peak_counts(own: np.ndarray, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Overdispersed counts, samples x peaks. Peak i is four times as open in the group ``own[i]``."""
    means = np.outer(rng.uniform(0.5, 2, len(groups)), rng.lognormal(3, 1, len(own)))
    return rng.poisson(means * np.where(groups[:, None] == own, 4, 1) * rng.gamma(10, 0.1, means.shape))


def atac_study(world: World, *, n_samples: int = 4, rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A sheet of `n_samples` samples of each tissue, and their counts at every open site."""
    sites, tissues = world.located(world.open_sites), np.repeat([*CANCER_TYPES, BLOOD], n_samples)
    names = [f"simulated_{tissue}_atac_{i % n_samples + 1}" for i, tissue in enumerate(tissues)]
    counts = pd.DataFrame(peak_counts(sites["tissue"].to_numpy(), tissues, rng).T, columns=names)
    peaks = sites[["chrom"]].assign(start=sites["position"] - 100, end=sites["position"] + 100)
    return pd.DataFrame({"sample": names, "tissue": tissues}), peaks.join(counts)
