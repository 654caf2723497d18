"""CpGs whose values follow sex, genotype or another place in the genome. No label or value decides them."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from methylmark import schema
from methylmark.io.annotation import CROSS_REACTIVE, SNP

Masks: TypeAlias = str | Sequence[str]

MASKS = {"sex": "on X or Y", "snp": "at SNPs", "cross-reactive": "cross-reactive"}

_GENOTYPING_PROBE = r"rs\d+$|nv-"


def mask_names(masks: Masks) -> list[str]:
    """The names in `masks`, which may also be ``all`` or ``none``."""
    given = [masks] if isinstance(masks, str) else masks
    names = {schema.find_name(name, [*MASKS, "all", "none"], what="mask") for name in given}
    return [name for name in MASKS if names & {name, "all"}]


def feature_masks(features: pd.DataFrame, *, kind: str = "array") -> pd.DataFrame:
    """A true-or-false column for each of `MASKS`. SNPs and cross-reaction are faults of array probes alone."""
    is_cpg = (features[schema.MODALITY] == "methylation").to_numpy()
    is_probe = is_cpg & (kind == "array")

    def flagged(column: str) -> np.ndarray:
        return features[column].isin([True]).to_numpy() if column in features else np.zeros(len(features), bool)

    genotyping = features.index.str.match(_GENOTYPING_PROBE) if is_probe.any() else False
    masks = {
        "sex": is_cpg & on_chromosomes(features, "chrX", "chrY"),
        "snp": is_probe & (flagged(SNP) | genotyping),
        "cross-reactive": is_probe & flagged(CROSS_REACTIVE),
    }
    return pd.DataFrame(masks, index=features.index)


def unknown_masks(features: pd.DataFrame, *, kind: str = "array") -> list[str]:
    """The masks that would apply to these features, but for want of an annotation that has them."""
    known = {"sex": bool(schema.builds_in(features.columns))}
    if kind == "array":
        known |= {"snp": SNP in features, "cross-reactive": CROSS_REACTIVE in features}
    has_cpgs = (features[schema.MODALITY] == "methylation").any()
    return [name for name, is_known in known.items() if has_cpgs and not is_known]


def on_chromosomes(features: pd.DataFrame, *chromosomes: str) -> np.ndarray:
    """Which features lie on any of these chromosomes, on any build."""
    found = np.zeros(len(features), bool)
    for build in schema.builds_in(features.columns):
        found |= features[schema.chrom_key(build)].isin(chromosomes).to_numpy()
    return found
