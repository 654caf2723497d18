"""What a fragment is, wherever it lies: its length, and the four bases at each 5' end."""

import itertools

import numpy as np
import pandas as pd

from methylmark.fragments.scan import MAX_LENGTH, MOTIF_LENGTH, Fragments
from methylmark.io.packed_genome import LETTERS, PackedGenome
from methylmark.io.spans import Spans

MOTIFS = ["".join(letters) for letters in itertools.product("ACGT", repeat=MOTIF_LENGTH)]


class Lengths:
    """The share of fragments at each length."""

    name = "length"
    var = pd.DataFrame({"family": name}, index=[f"length:{length}" for length in range(1, MAX_LENGTH + 1)])

    def new_counts(self) -> np.ndarray:
        return np.zeros(MAX_LENGTH, np.int64)

    def add(self, counts: np.ndarray, fragments: Fragments) -> None:
        counts += np.bincount(fragments.length, minlength=MAX_LENGTH + 1)[1:]

    def values(self, counts: np.ndarray, n_fragments: int) -> np.ndarray:
        return counts / n_fragments


class Motifs:
    """The share of 5' ends that start with each 4-mer of the reference. An end with an unknown base is not counted."""

    name = "motif"
    var = pd.DataFrame({"family": name}, index=[f"motif:{motif}" for motif in MOTIFS])

    def __init__(self, genome: PackedGenome) -> None:
        self._packed = genome.packed
        self._unknown = Spans.of(genome.gaps.starts - (MOTIF_LENGTH - 1), genome.gaps.ends)
        complement = str.maketrans("ACGT", "TGCA")
        self._forward = np.array([_packed_code(motif) for motif in MOTIFS])
        self._reverse = np.array([_packed_code(motif.translate(complement)[::-1]) for motif in MOTIFS])

    def new_counts(self) -> np.ndarray:
        return np.zeros(len(MOTIFS), np.int64)

    def add(self, counts: np.ndarray, fragments: Fragments) -> None:
        counts += self._count(fragments.start)[self._forward] + self._count(fragments.end - MOTIF_LENGTH)[self._reverse]

    def values(self, counts: np.ndarray, n_fragments: int) -> np.ndarray:
        return counts / (counts.sum() or np.nan)

    def _count(self, starts: np.ndarray) -> np.ndarray:
        starts = starts[~self._unknown.contains(starts)]
        pair = self._packed[starts >> 2].astype(np.uint16) << 8 | self._packed[1:][starts >> 2]
        return np.bincount(pair << (2 * (starts & 3)).astype(np.uint16) >> 8, minlength=len(MOTIFS))


def _packed_code(motif: str) -> int:
    return int("".join(str(LETTERS.index(letter.encode())) for letter in motif), 4)
