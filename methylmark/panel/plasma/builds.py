"""Whether a sample's CpGs are where its stated build has them."""

import numpy as np

from methylmark.genome import BUILDS
from methylmark.panel.plasma.samples import PlasmaSample

DECISIVE = 2.5  # evidence for a build, or against it

_NEAR = 100  # bases, within which the density of CpGs is taken
_SHORT_READ = 60  # two sites this close were mostly seen on one read, which then covers all between them
_REACH = 30  # how far a short read goes on, on average, past a site


def build_evidence(sample: PlasmaSample, cpgs: np.ndarray) -> float:
    """The log odds that known `cpgs` are covered as the reads around them promise, not just as any position is.

    On another build an interval holds other CpGs, mostly methylated ones, which look like tumour.
    """
    if sample.aligned:
        return np.inf
    if not len(cpgs) or not len(sample.keys):
        return 0.0
    keys = np.r_[-1000, sample.keys, np.iinfo(np.int64).max]
    low, at, after, high = (keys.searchsorted(cpgs + step) for step in (-_NEAR, 0, 2, _NEAR))
    left, right = cpgs - np.maximum(keys[at - 1], cpgs - 1000), np.minimum(keys[after], cpgs + 1000) - cpgs
    by_chance = np.clip((at - low + high - after) / _NEAR, 0.02, 0.5)
    by_one_read = np.where(left + right <= _SHORT_READ, 0.9, 0.85 * np.exp(-np.minimum(left, right) / _REACH))
    by_depth = 1 - np.exp(1 - max(float(sample.depth.mean()), 1))
    # A targeted assay may skip a CpG altogether, but hardly one between two that it reads.
    flanks = (left < _NEAR).astype(int) + (right < _NEAR)
    if_right = np.maximum(np.maximum(by_one_read, by_depth * np.array([0.5, 0.7, 0.97])[flanks]), by_chance)
    return float(np.where(after > at, np.log(if_right / by_chance), np.log((1 - if_right) / (1 - by_chance))).sum())


def other_build_reason(genome: str) -> str:
    """Why a sample that does not fit `genome` gets no call."""
    other = next(build for build in BUILDS if build != genome)
    return f"its CpGs are not where {genome} has them; if it is {other}, pass --genome {other}"
