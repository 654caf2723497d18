"""One set of peaks from many samples' own."""

from collections.abc import Sequence

import numba
import numpy as np
import pandas as pd

from methylmark.variants.regions import is_autosome


def merge_peaks(samples: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Autosomal peaks that do not overlap: the strongest stays, those that overlap it go, and so on down.

    Signals are taken as shares of their sample's total, or the deepest sample would win everywhere.
    """
    shares = [peaks.assign(signal=peaks["signal"] / (peaks["signal"].abs().sum() or 1)) for peaks in samples]
    merged = [pd.DataFrame({"chrom": np.empty(0, object), "start": np.empty(0, int), "end": np.empty(0, int)})]
    for chrom, peaks in pd.concat(shares, ignore_index=True).groupby("chrom"):
        if is_autosome(str(chrom)):
            peaks = peaks.sort_values("signal", ascending=False, kind="stable")
            edges, places = np.unique(peaks[["start", "end"]].to_numpy(), return_inverse=True)
            kept = _first_claims(places.reshape(-1, 2), len(edges))
            merged.append(peaks.loc[kept, ["chrom", "start", "end"]].sort_values("start"))
    return pd.concat(merged, ignore_index=True)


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
