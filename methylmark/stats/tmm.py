"""Library sizes by the trimmed mean of M-values (Robinson and Oshlack 2010)."""

import numpy as np

_RATIO_TRIM, _ABUNDANCE_TRIM = 0.3, 0.05


def tmm_factors(counts: np.ndarray) -> np.ndarray:
    """Each sample's scaling factor, as edgeR's ``calcNormFactors``. `counts` is samples x features.

    The factors multiply to 1. Every sample needs a count above zero.
    """
    counts = np.asarray(counts, dtype=float)
    counts = counts[:, counts.any(axis=0)]
    totals = counts.sum(axis=1)
    quartiles = np.quantile(counts, 0.75, axis=1) / totals
    if np.median(quartiles) > 0:
        typical = np.abs(quartiles - quartiles.mean()).argmin()
    else:  # most samples are mostly zeros, so take the one that covers the features best
        typical = np.sqrt(counts).sum(axis=1).argmax()
    log_factors = np.array([_trimmed_log_ratio(sample, counts[typical]) for sample in counts])
    return np.exp2(log_factors - log_factors.mean())


def effective_sizes(counts: np.ndarray) -> np.ndarray:
    """Each sample's total count, times its TMM factor."""
    return np.sum(counts, axis=1, dtype=float) * tmm_factors(counts)


def _trimmed_log_ratio(sample: np.ndarray, reference: np.ndarray) -> float:
    total, reference_total = sample.sum(), reference.sum()
    both = np.flatnonzero((sample > 0) & (reference > 0))
    share, reference_share = sample[both] / total, reference[both] / reference_total
    ratio = np.log2(share / reference_share)
    if not np.abs(ratio).max(initial=0) >= 1e-6:
        return 0.0
    abundance = (np.log2(share) + np.log2(reference_share)) / 2
    kept = _central(ratio, _RATIO_TRIM) & _central(abundance, _ABUNDANCE_TRIM)
    if not kept.any():
        return 0.0
    variance = (1 - share) / sample[both] + (1 - reference_share) / reference[both]
    return float(np.average(ratio[kept], weights=1 / variance[kept]))


def _central(values: np.ndarray, trim: float) -> np.ndarray:
    """Which values have a rank outside both tails. Ties share their mean rank, so they stay or go together."""
    cut = int(len(values) * trim)
    first, last = cut + 1, len(values) - cut
    low, high = np.partition(values, [first - 1, last - 1])[[first - 1, last - 1]]
    kept = (values >= low) & (values <= high)
    for edge in (low, high):  # only the ties at the two edges can have a mean rank outside
        tied = values == edge
        if not first <= np.count_nonzero(values < edge) + (np.count_nonzero(tied) + 1) / 2 <= last:
            kept &= ~tied
    return kept
