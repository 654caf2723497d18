"""Copy-number segments by the PCM paper's rule: 2 Mb or more, with 70% of the bins past |z| = 2 in one direction."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

MIN_Z, MIN_PERCENT, MIN_BASES = 2.0, 70, 2_000_000


def baseline(depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each bin's mean and standard deviation over healthy samples x bins; the latter is 0 where it is not known."""
    measured = ~np.isnan(depth)
    counts = measured.sum(axis=0)
    mean = depth.sum(axis=0, where=measured, dtype=np.float64) / np.maximum(counts, 1)
    squares = np.square(depth - mean.astype(depth.dtype)).sum(axis=0, where=measured, dtype=np.float64)
    return mean, np.sqrt(squares / np.maximum(counts - 1, 1))


def z_scores(depth: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """NaN where a bin does not vary among the healthy, such as one that no read maps to."""
    return (depth - mean) / np.where(sd > 0, sd, np.nan)


def find_segments(z: np.ndarray, chroms: np.ndarray, min_bins: int) -> list[tuple[int, int, int]]:
    """One sample's segments, as the first bin, the last bin and the direction (1 or -1).

    `chroms` numbers each bin's chromosome, in rising order. Bins with no z are stepped over, and add no length.
    """
    measured = np.flatnonzero(~np.isnan(z))
    z, found = z[measured], []
    for direction in (1, -1):
        altered = direction * z > MIN_Z
        if not _has_dense_window(altered, min_bins):
            continue
        edges = np.r_[0, np.flatnonzero(np.diff(chroms[measured])) + 1, len(z)]
        for first, last in _best_stretches(altered, edges, min_bins):
            found.append((int(measured[first]), int(measured[last]), direction))
    return sorted(found)


def _best_stretches(altered: np.ndarray, edges: np.ndarray, min_bins: int) -> Iterator[tuple[int, int]]:
    """Bins score so that a sum is positive just where over 70% are altered. The best stretch is taken, then the best
    on each side of it: unlike the longest stretch that qualifies, it stops where the alteration does."""
    pieces = list(pairwise(edges))
    while pieces:
        start, stop = pieces.pop()
        if not _has_dense_window(altered[start:stop], min_bins):
            continue
        sums = np.r_[0, np.cumsum(100 * altered[start:stop] - (MIN_PERCENT - 1e-6))]
        end = int(np.argmax(sums - np.minimum.accumulate(sums)))
        first = int(np.argmin(sums[:end]))
        if end - first >= min_bins:
            yield start + first, start + end - 1
        pieces += [(start, start + first), (start + end, stop)]


def _has_dense_window(altered: np.ndarray, min_bins: int) -> bool:
    """A quick test that every segment passes, and noise almost never."""
    if len(altered) < min_bins:
        return False
    width, counts = max(min_bins // 2, 1), np.r_[0, np.cumsum(altered, dtype=np.int32)]
    return bool(2 * (counts[width:] - counts[:-width]).max() >= width)
