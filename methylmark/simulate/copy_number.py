"""Read counts of plasma with a known tumour fraction."""

import numpy as np

from methylmark.io.wig import Track

_COPIES, _CHANCES = (1, 2, 3, 4), (0.22, 0.52, 0.2, 0.06)


def tumor_copies(n_bins: dict[str, int], rng: np.random.Generator) -> dict[str, np.ndarray]:
    """A near-diploid tumour: each chromosome in one to four pieces, about half of them lost or gained."""
    copies = {}
    for chrom, n in n_bins.items():
        breaks = np.sort(rng.integers(0, n, rng.integers(0, 4)))
        copies[chrom] = rng.choice(_COPIES, len(breaks) + 1, p=_CHANCES)[breaks.searchsorted(np.arange(n), "right")]
    return copies


def mixed_counts(
    gc: Track, tumor_fraction: float, *, reads_per_bin: float = 1000, random_state: int = 0
) -> tuple[Track, dict[str, np.ndarray]]:
    """Simulated counts along a GC track, with a GC bias of the sample's own, and the tumour's copy numbers."""
    rng = np.random.default_rng(random_state)
    copies = tumor_copies({chrom: len(values) for chrom, values in gc.values.items()}, rng)
    favourite, width = rng.uniform(0.38, 0.5), rng.uniform(0.12, 0.25)
    counts = {}
    for chrom, share in gc.values.items():
        bias = np.exp(-(((np.where(share > 0, share, favourite) - favourite) / width) ** 2) / 2)
        depth = 1 + tumor_fraction * (copies[chrom] - 2) / 2
        counts[chrom] = rng.poisson(reads_per_bin * bias * depth * rng.lognormal(0, 0.02, len(share))).astype(float)
    return Track(gc.step, counts), copies
