"""Short ATAC-seq fragments over the middle of each peak."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from methylmark.fragments.scan import Fragments, scan_file
from methylmark.io.alignments import is_alignment, open_alignments
from methylmark.io.atomic import PathLike
from methylmark.io.packed_genome import PackedGenome
from methylmark.variants.calls import MAX_POSITION

_NUCLEOSOME_FREE = 150  # shorter fragments than this


@dataclass
class _Overlaps:
    """Each fragment adds 1 at the first midpoint that it covers, and takes it off after the last."""

    middles: np.ndarray
    name: str = "overlaps"

    def new_counts(self) -> np.ndarray:
        return np.zeros(len(self.middles) + 1, np.int64)

    def add(self, counts: np.ndarray, fragments: Fragments) -> None:
        short = fragments.length < _NUCLEOSOME_FREE
        np.add.at(counts, self.middles.searchsorted(fragments.start[short]), 1)
        np.add.at(counts, self.middles.searchsorted(fragments.end[short]), -1)


def count_at_peaks(path: PathLike, peaks: pd.DataFrame, *, n_jobs: int | None = 1) -> np.ndarray:
    """A count for each of `peaks`, from a BAM, CRAM or fragment BED file."""
    lengths = dict.fromkeys(peaks["chrom"], MAX_POSITION)
    if is_alignment(path):
        with open_alignments(path, bases=False) as alignments:
            lengths = dict(zip(alignments.references, alignments.lengths, strict=True))
    genome = PackedGenome.of_lengths(lengths)
    middles, peak = np.unique(genome.place(peaks["chrom"], (peaks["start"] + peaks["end"]) // 2), return_inverse=True)
    tally = _Overlaps(middles)
    return scan_file(path, genome, [tally], n_jobs=n_jobs).counts[tally.name].cumsum()[peak].astype(np.int32)
