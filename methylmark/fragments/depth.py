"""Depth in small bins, corrected for GC content as the PCM paper does."""

from functools import cached_property

import numpy as np
import pandas as pd

from methylmark.fragments.bins import SEX_CHROMOSOMES, Bins
from methylmark.fragments.scan import Fragments
from methylmark.io.spans import Spans

DEPTH_BIN = 20_000
MIN_USABLE = 0.9  # of a bin's bases, outside gaps and the blacklist

_MIN_STRATUM = 20  # fewer bins would mostly be divided by themselves


class Depth:
    """Fragments in each bin. As a feature, 1 is the mean of the autosomal bins with the same GC content."""

    name = "depth"

    def __init__(self, bins: Bins, blacklist: Spans | None = None) -> None:
        self.bins = bins
        self._usable = bins.bases_outside(bins.genome.gaps | blacklist if blacklist else bins.genome.gaps) / bins.size
        self._kept = self._usable >= MIN_USABLE

    @cached_property
    def var(self) -> pd.DataFrame:
        return self.bins.features(self.name, self._kept)

    def new_counts(self) -> np.ndarray:
        return np.zeros(len(self.bins), np.int64)

    def add(self, counts: np.ndarray, fragments: Fragments) -> None:
        np.add.at(counts, self.bins.of(fragments), 1)

    def values(self, counts: np.ndarray, n_fragments: int) -> np.ndarray:
        depth, gc = counts[self._kept] / self._usable[self._kept], self.bins.gc[self._kept]
        autosomal = ~self.bins.on(*SEX_CHROMOSOMES)[self._kept]
        fitted = autosomal if autosomal.any() else ~autosomal
        if not depth[fitted].any():
            return np.full(len(depth), np.nan)
        percent = np.round(100 * gc).astype(int)
        strata = _strata(percent[fitted])
        sizes, percents, sums = (np.bincount(strata, weights) for weights in (None, percent[fitted], depth[fitted]))
        seen = sums > 0
        return depth / np.interp(percent, percents[seen] / sizes[seen], sums[seen] / sizes[seen])


def _strata(percent: np.ndarray) -> np.ndarray:
    """A stratum for each percent of GC, but that rare ones are pooled with their neighbours."""
    stratum_of, stratum, size, left = [], 0, 0, len(percent)
    for count in np.bincount(percent):
        stratum_of.append(stratum)
        size, left = size + count, left - count
        if min(size, left) >= _MIN_STRATUM:
            stratum, size = stratum + 1, 0
    return np.array(stratum_of)[percent]
