"""The likelihood of a locus's fragments, each of which is altered or not as a whole."""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit, logit

from methylmark.panel.plasma.counts import log_beta_binomial
from methylmark.panel.plasma.model import ALTERED_CONCENTRATION, ALTERED_LEVEL, SHARES, SHIFTS, fragment_correlation
from methylmark.panel.plasma.samples import BinMap, PlasmaSample

_STEP = 0.2  # fragments whose backgrounds differ by less, in log odds, are one pattern
_CODES = 1 << 12  # calls on one fragment stop here
_PATTERNS_AT_ONCE = 512


def tally_fragments(sample: PlasmaSample, bins: BinMap) -> np.ndarray:
    """Five rows with a column per pattern: locus, calls, calls in the tumour's direction, background, fragments."""
    assert sample.calls is not None
    found = bins.find(sample.calls.keys)
    methylated, fragments, found = (
        each[found >= 0] for each in (sample.calls.methylated, sample.calls.fragments, found)
    )
    pairs, member = np.unique(bins.locus[found] << 40 | fragments, return_inverse=True)
    calls = np.bincount(member)
    changed = np.bincount(member, methylated == bins.gains[found]) * np.minimum((_CODES - 1) / calls, 1)
    steps = np.round(logit(np.bincount(member, bins.background[found]) / calls) / _STEP) + _CODES // 2
    shape = (len(bins.origins), _CODES, _CODES, _CODES)
    columns = (pairs >> 40, np.minimum(calls, _CODES - 1), changed.astype(int), steps.astype(int))
    patterns, counts = np.unique(np.ravel_multi_index(columns, shape), return_counts=True)
    locus, calls, changed, steps = np.unravel_index(patterns, shape)
    return np.array([locus, calls, changed, expit((steps - _CODES // 2) * _STEP), counts])


def altered_odds(
    calls: np.ndarray, changed: np.ndarray, background: np.ndarray, shifts: np.ndarray | float = 0.0
) -> np.ndarray:
    """How much likelier a fragment's calls are if it is altered than if it is background.

    A person's shift scatters more calls, but clusters them no more: otherwise it could pass for a faint tumour.
    """
    size = 1 / fragment_correlation(background) - 1
    as_altered = log_beta_binomial(changed, calls, ALTERED_LEVEL, ALTERED_CONCENTRATION)
    as_background = log_beta_binomial(changed, calls, expit(logit(background) + shifts), size)
    return np.exp(np.clip(as_altered - as_background, -100, 100))


def fragment_likelihoods(sample: PlasmaSample, bins: BinMap) -> Iterator[tuple[int, int, np.ndarray]]:
    """For each covered locus: its number, its fragments, and its likelihood (shifts x shares), at most 1."""
    tally = tally_fragments(sample, bins)
    loci, firsts = np.unique(tally[0], return_index=True)
    for locus, own in zip(loci, np.split(tally, firsts[1:], axis=1), strict=False):
        parts = np.array_split(own, own.shape[1] // _PATTERNS_AT_ONCE + 1, axis=1)
        logs = np.sum([_log_likelihood(*part[1:, :, None]) for part in parts], axis=0)
        yield int(locus), int(own[4].sum()), np.exp(logs - logs.max())


def _log_likelihood(calls: np.ndarray, changed: np.ndarray, background: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each fragment's likelihood is taken over what it would be if altered, which no shift or share changes."""
    odds = altered_odds(calls, changed, background, SHIFTS)
    return np.tensordot(counts[:, 0], np.log((1 - SHARES) / odds[..., None] + SHARES), axes=1)
