"""Whether a sample's CpGs are where its stated build has them."""

import numpy as np

from methylmark.genome import BUILDS
from methylmark.panel.plasma.samples import PlasmaSample

_NEAR = 100  # bases; the reads of a site this close mostly cover the CpG too


def fits_build(sample: PlasmaSample, cpgs: np.ndarray) -> bool:
    """Whether the known `cpgs` are covered as the coverage around them promises, or only as often as any position.

    On another build an interval holds other CpGs, mostly methylated ones, so this must pass before any call.
    """
    if not len(cpgs) or not len(sample.keys):
        return True
    low, at, after, high = (sample.keys.searchsorted(cpgs + step) for step in (-_NEAR, 0, 2, _NEAR))
    covered, left, right = after > at, at - low, high - after
    by_chance = np.clip((left + right) / _NEAR, 0.02, 0.5)
    by_depth = 1 - np.exp(0.8 - max(float(sample.depth.mean()), 1))
    # A targeted assay may skip a CpG altogether, but hardly one between two that it reads.
    flanks = (left > 0).astype(int) + (right > 0)
    if_right = np.array([min(by_depth, 0.5), 0.7, np.clip(by_depth, 0.85, 0.97)])[flanks]
    evidence = np.where(covered, np.log(if_right / by_chance), np.log((1 - if_right) / (1 - by_chance)))
    return bool(covered.any() and evidence.sum() > 0)


def other_build_reason(genome: str) -> str:
    """Why a sample that does not fit `genome` gets no call."""
    other = next(build for build in BUILDS if build != genome)
    return f"its CpGs are not where {genome} has them; if it is {other}, pass --genome {other}"
