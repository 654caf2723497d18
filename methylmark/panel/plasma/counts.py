"""The likelihood of a locus's counts, which do not say which calls share a read."""

import functools
from collections.abc import Iterator

import numpy as np
from scipy.special import expit, gammaln, logit, xlog1py, xlogy

from methylmark.panel.plasma.model import ALTERED_CONCENTRATION, ALTERED_LEVEL, SHARES, SHIFTS, fragment_correlation
from methylmark.panel.plasma.samples import BinMap, PlasmaSample

FRAGMENT_LENGTH = 167  # of cell-free DNA: one nucleosome and its linker

_LEVEL_VARIANCE = ALTERED_LEVEL * (1 - ALTERED_LEVEL) / (ALTERED_CONCENTRATION + 1)
_LENGTH_VARIANCE = 0.25  # of a fragment's calls, over their mean squared: many only clip the locus
_GRID_BLUR = 0.15, 0.07  # half a step of each grid, so that deep counts cannot fall between its points


def tally_counts(sample: PlasmaSample, bins: BinMap) -> np.ndarray:
    """Four rows with a column per locus: fragments, calls, calls in the tumour's direction, and their background."""
    found = bins.find(sample.keys)
    keys, methylated, depth, found = (
        each[found >= 0] for each in (sample.keys, sample.methylated, sample.depth, found)
    )
    locus, n_loci = bins.locus[found], len(bins.origins)
    # A site's reads are new as far as the site lies from the last. One read must stay one, however many CpGs it has.
    gaps = np.diff(keys, prepend=-FRAGMENT_LENGTH) / FRAGMENT_LENGTH
    new = np.where((gaps >= 1) | (np.diff(locus, prepend=-1) != 0), depth, np.maximum(depth - 0.75, 0) * gaps)
    deepest = np.zeros(n_loci)
    np.maximum.at(deepest, locus, depth)
    changed = np.where(bins.gains[found], methylated, depth - methylated)
    sums = [np.bincount(locus, each, n_loci) for each in (new, depth, changed, depth * bins.background[found])]
    return np.array([np.ceil(np.maximum(sums[0], deepest) - 0.5), sums[1], sums[2], sums[3] / np.maximum(sums[1], 1)])


def count_likelihoods(sample: PlasmaSample, bins: BinMap) -> Iterator[tuple[int, int, np.ndarray]]:
    """For each covered locus: its number, its fragments, and its likelihood (shifts x shares), at most 1."""
    tally = tally_counts(sample, bins)
    for locus in np.flatnonzero(tally[0]):
        fragments, calls, changed, background = tally[:, locus]
        altered, weights = _altered_fragments(int(fragments))
        logs = _given_altered(altered, fragments, calls, changed, expit(logit(background) + SHIFTS)[:, None])
        yield int(locus), int(fragments), np.exp(logs - logs.max()) @ weights


def log_beta_binomial(k: np.ndarray, n: np.ndarray, mean: np.ndarray | float, size: np.ndarray | float) -> np.ndarray:
    """The log probability of `k` in `n`, less the binomial coefficient."""
    a, b = mean * size, (1 - mean) * size
    return gammaln(k + a) + gammaln(n - k + b) - gammaln(n + size) + gammaln(size) - gammaln(a) - gammaln(b)


def _given_altered(
    altered: np.ndarray, fragments: float, calls: np.ndarray, changed: np.ndarray, background: np.ndarray
) -> np.ndarray:
    """Given the share of the fragments seen that are altered, the count is about beta-binomial."""
    mean = altered * ALTERED_LEVEL + (1 - altered) * background
    noise = background * (1 - background)
    within_fragments = altered * _LEVEL_VARIANCE + (1 - altered) * noise * fragment_correlation(background)
    lengths = altered * (1 - altered) * (ALTERED_LEVEL - background) ** 2 * _LENGTH_VARIANCE
    blur = (_GRID_BLUR[0] * noise * (1 - altered)) ** 2 + (_GRID_BLUR[1] * altered) ** 2
    variance = (within_fragments + lengths) / fragments + blur
    return log_beta_binomial(changed, calls, mean, np.maximum(mean * (1 - mean) / variance - 1, 0.5))


@functools.lru_cache(maxsize=1024)
def _altered_fragments(n: int) -> tuple[np.ndarray, np.ndarray]:
    """Shares of `n` fragments that could be altered, and their binomial weights under each true share."""
    counts = np.unique(np.round(n * SHARES))[:, None]
    logs = xlogy(counts, SHARES) + xlog1py(n - counts, -SHARES) - gammaln(counts + 1) - gammaln(n - counts + 1)
    weights = np.exp(logs - logs.max(axis=0)) * np.gradient(counts, axis=0)
    return counts[:, 0] / n, weights / weights.sum(axis=0)
