"""Which chromosomes count, and their bins."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from methylmark.schema import InputError

MAX_BINS = 400_000


def is_autosome(chrom: str) -> bool:
    """Whether a UCSC name is that of a numbered chromosome. The others would tell a model the patient's sex."""
    return re.fullmatch(r"chr[0-9]+", chrom) is not None


def is_canonical(chrom: str) -> bool:
    """Whether a UCSC name is that of a numbered or sex chromosome."""
    return is_autosome(chrom) or chrom in ("chrX", "chrY")


class Bins:
    """Equal bins along the autosomes, in the order of their numbers."""

    def __init__(self, lengths: Mapping[str, int], size: int) -> None:
        self.lengths, self.size = dict(lengths), size
        autosomes = sorted(filter(is_autosome, lengths), key=lambda name: int(name[3:]))
        if not autosomes:
            raise InputError("There is no numbered chromosome, such as 1 or chr1, to lay bins on.")
        if size < 1 or sum(lengths[chrom] for chrom in autosomes) / size > MAX_BINS:
            raise InputError(f"Bins of {size:,} bases would be more than {MAX_BINS:,}, the limit. Make them wider.")
        self.autosomes = {chrom: lengths[chrom] for chrom in autosomes}
        self.counts = {chrom: -(-lengths[chrom] // size) for chrom in autosomes}
        self.first = dict(zip(autosomes, np.cumsum([0, *self.counts.values()]).tolist(), strict=False))

    def __len__(self) -> int:
        return sum(self.counts.values())

    def table(self) -> pd.DataFrame:
        """``chrom``, ``start`` and ``end``."""
        chrom = np.repeat(list(self.counts), list(self.counts.values()))
        start = np.concatenate([np.arange(n) * self.size for n in self.counts.values()])
        return pd.DataFrame({"chrom": chrom, "start": start, "end": start + self.size})
