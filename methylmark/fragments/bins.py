"""The genome in bins of one size, with what the reference says of each."""

from functools import cached_property

import numpy as np
import pandas as pd

from methylmark.fragments.scan import Fragments
from methylmark.io.packed_genome import PackedGenome
from methylmark.io.spans import Spans

SEX_CHROMOSOMES = ("chrX", "chrY")

_WORD = 16  # bases in four packed bytes


class Bins:
    """Bins from each chromosome's first base. The last of a chromosome may be short."""

    def __init__(self, genome: PackedGenome, size: int) -> None:
        self.genome, self.size = genome, size
        counts = -(-genome.lengths // size)
        self._first = np.r_[0, np.cumsum(counts)]
        self.chrom = np.repeat(np.arange(len(counts)), counts)
        self.start = (np.arange(len(self.chrom)) - self._first[self.chrom]) * size
        self.end = np.minimum(self.start + size, genome.lengths[self.chrom])
        self._origin = genome.offsets - self._first[:-1] * size

    def __len__(self) -> int:
        return len(self.chrom)

    def of(self, fragments: Fragments) -> np.ndarray:
        """The bin of each fragment's midpoint."""
        return (fragments.middle - self._origin[fragments.chrom]) // self.size

    def within(self, larger: "Bins") -> np.ndarray:
        """The larger bin that holds each of these."""
        return larger._first[self.chrom] + self.start // larger.size

    def on(self, *names: str) -> np.ndarray:
        """Which bins are on these chromosomes."""
        return np.isin(self.genome.names, names)[self.chrom]

    def table(self) -> pd.DataFrame:
        """``chrom``, ``start`` and ``end``, a row per bin."""
        names = np.array(self.genome.names, dtype=object)
        return pd.DataFrame({"chrom": names[self.chrom], "start": self.start, "end": self.end})

    def features(self, family: str, chosen: np.ndarray) -> pd.DataFrame:
        """Some bins as rows of ``var``, named like ``ratio:chr1:0-1000000``."""
        table = self.table()[chosen]
        places = zip(*(table[column].tolist() for column in table), strict=True)
        return table.set_axis([f"{family}:{chrom}:{start}-{end}" for chrom, start, end in places]).assign(family=family)

    def bases_outside(self, spans: Spans) -> np.ndarray:
        """How many of each bin's bases lie outside some stretches of the axis."""
        offsets = self.genome.offsets[self.chrom]
        return self.end - self.start - spans.overlap(offsets + self.start, offsets + self.end)

    @cached_property
    def gc(self) -> np.ndarray:
        """The share of G and C among each bin's known bases."""
        if self.size % _WORD:
            raise ValueError(f"GC content needs a bin size that is a multiple of {_WORD}.")
        words, counts = self.genome.packed.view(np.uint32), np.empty(len(self))
        firsts, width = (self.genome.offsets[self.chrom] + self.start) // _WORD, self.size // _WORD
        for first, last in zip(self._first[:-1], self._first[1:], strict=True):
            for at in range(first, last, step := (1 << 18) // width + 1):  # pieces that stay in the processor's cache
                n = min(step, last - at)
                piece = words[firsts[at] : firsts[at] - (self.start[at] - self.end[at + n - 1]) // _WORD]
                ones = np.bitwise_count(piece & np.uint32(0x55555555))
                counts[at : at + n] = np.add.reduceat(ones, np.arange(n) * width, dtype=np.uint32)
        return counts / np.maximum(self.bases_outside(self.genome.gaps), 1)
