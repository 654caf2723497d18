"""One set of peaks from many samples' own."""

from collections import defaultdict
from collections.abc import Sequence

import numba
import numpy as np
import pandas as pd

from methylmark.parallel import thread_map
from methylmark.variants.regions import is_autosome


def merge_peaks(samples: Sequence[pd.DataFrame], *, n_jobs: int | None = 1) -> pd.DataFrame:
    """Autosomal peaks that do not overlap: the strongest stays, those that overlap it go, and so on down.

    Signals are taken as shares of their sample's total, or the deepest sample would win everywhere.
    """
    by_chrom = defaultdict(list)
    for peaks in samples:
        spans, signal = peaks[["start", "end"]].to_numpy(), peaks["signal"].to_numpy()
        shares = signal / (np.abs(signal).sum() or 1)
        for chrom, rows in peaks.groupby("chrom", observed=True).indices.items():
            by_chrom[str(chrom)].append((spans[rows], shares[rows]))

    def merge(chrom: str) -> pd.DataFrame:
        spans, shares = map(np.concatenate, zip(*by_chrom[chrom], strict=True))
        spans = spans[np.argsort(-shares, kind="stable")]
        edges, places = np.unique(spans, return_inverse=True)
        start, end = np.sort(spans[_first_claims(places.reshape(-1, 2), len(edges))], axis=0).T
        return pd.DataFrame({"chrom": chrom, "start": start, "end": end})

    empty = pd.DataFrame({"chrom": np.empty(0, object), "start": np.empty(0, int), "end": np.empty(0, int)})
    return pd.concat([empty, *thread_map(merge, sorted(filter(is_autosome, by_chrom)), n_jobs)], ignore_index=True)


@numba.njit(cache=True, nogil=True)
def _first_claims(spans: np.ndarray, size: int) -> np.ndarray:
    taken, kept = np.zeros(size, np.bool_), np.zeros(len(spans), np.bool_)
    for i in range(len(spans)):
        at = spans[i, 0]
        while at < spans[i, 1] and not taken[at]:
            at += 1
        kept[i] = at == spans[i, 1]
        for at in range(spans[i, 0], spans[i, 1] if kept[i] else 0):
            taken[at] = True
    return kept
