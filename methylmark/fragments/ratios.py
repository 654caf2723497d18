"""Short against long fragments along the genome: the PCM paper's 1 Mb ratios, and DELFI's 5 Mb profile."""

import numpy as np
import pandas as pd

from methylmark.fragments.bins import SEX_CHROMOSOMES, Bins
from methylmark.fragments.depth import MIN_USABLE
from methylmark.fragments.scan import MAX_LENGTH, Fragments
from methylmark.io.packed_genome import PackedGenome
from methylmark.io.spans import Spans
from methylmark.stats.lowess import lowess

COUNT_BIN, RATIO_BIN, DELFI_BIN = 100_000, 1_000_000, 5_000_000
LENGTH_CLASSES = ((90, 99), (100, 150), (151, 220))  # the paper's short is the first two, and DELFI's the second

_SPAN, _MIN_BINS_TO_FIT = 0.75, 10
_MIN_PARTS = 10  # of the 50 small bins in a DELFI window


class Ratios:
    """Fragments of each length class in 100 kb bins, from which three families of features follow."""

    name = "short_long"

    def __init__(self, genome: PackedGenome, blacklist: Spans) -> None:
        self.bins = bins = Bins(genome, COUNT_BIN)
        self._class_of = np.full(MAX_LENGTH + 1, len(LENGTH_CLASSES))
        for number, (shortest, longest) in enumerate(LENGTH_CLASSES):
            self._class_of[shortest : longest + 1] = number
        megabases, windows = Bins(genome, RATIO_BIN), Bins(genome, DELFI_BIN)
        self._megabase, self._window = bins.within(megabases), bins.within(windows)
        self._usable = bins.bases_outside(genome.gaps | blacklist) / COUNT_BIN
        self._in_delfi = (self._usable >= MIN_USABLE) & ~bins.on(*SEX_CHROMOSOMES)
        self._parts = np.bincount(self._window, self._in_delfi)
        self._megabases = (np.bincount(self._megabase, self._usable) > 0) & ~megabases.on("chrY")
        self._windows = self._parts >= _MIN_PARTS
        families = [windows.features(family, self._windows) for family in ("delfi", "delfi_coverage")]
        self.var = pd.concat([megabases.features("ratio", self._megabases), *families])

    def new_counts(self) -> np.ndarray:
        return np.zeros((len(self.bins), len(LENGTH_CLASSES) + 1), np.int64)

    def add(self, counts: np.ndarray, fragments: Fragments) -> None:
        np.add.at(counts.reshape(-1), self.bins.of(fragments) * counts.shape[1] + self._class_of[fragments.length], 1)

    def values(self, counts: np.ndarray, n_fragments: int) -> np.ndarray:
        short, long = (np.bincount(self._megabase, column) for column in (counts[:, 0] + counts[:, 1], counts[:, 2]))
        delfi_short, delfi_long = (self._corrected_windows(counts[:, column]) for column in (1, 2))
        coverage = (delfi_short + delfi_long) / self._parts[self._windows]
        relative = _divided(coverage, np.full(len(coverage), np.median(coverage) if len(coverage) else 0))
        return np.r_[_divided(short, long)[self._megabases], _divided(delfi_short, delfi_long), relative]

    def _corrected_windows(self, counts: np.ndarray) -> np.ndarray:
        chosen = self._in_delfi
        corrected = gc_corrected(counts[chosen] / self._usable[chosen], self.bins.gc[chosen])
        return np.bincount(self._window[chosen], corrected, len(self._windows))[self._windows]


def gc_corrected(counts: np.ndarray, gc: np.ndarray) -> np.ndarray:
    """DELFI's correction: the residuals from a LOWESS curve of counts on GC content, plus the median count.

    Bins without a fragment take no part, and stay empty.
    """
    seen, corrected = counts > 0, counts.astype(float)
    if seen.sum() >= _MIN_BINS_TO_FIT:
        corrected[seen] += np.median(counts[seen]) - lowess(gc[seen], counts[seen], span=_SPAN, iterations=0)(gc[seen])
    return corrected


def _divided(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(len(top), np.nan), where=bottom > 0)
