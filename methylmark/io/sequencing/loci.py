"""Genome positions as sortable integer keys."""

import re
import threading

import numpy as np
import pandas as pd

from methylmark.genome import chromosome_name

LONE_SUFFIX = ":c"  # ends the id of a cytosine whose strand, and so whose CpG, is unknown

_POSITION_BITS = 32
MAX_POSITION = (1 << _POSITION_BITS) - 8


class Contigs:
    """Numbers the chromosomes as threads meet them. A key is that number, then the 0-based position."""

    def __init__(self) -> None:
        self._codes: dict[str, int] = {}
        self._lock = threading.Lock()

    def first_key(self, name: str) -> int:
        with self._lock:
            return self._codes.setdefault(chromosome_name(name), len(self._codes)) << _POSITION_BITS

    def keys(self, chroms: pd.Series, positions: pd.Series) -> np.ndarray:
        codes, names = pd.factorize(chroms)
        return np.array([self.first_key(name) for name in names], np.int64)[codes] + positions.to_numpy(np.int64)

    def split(self, keys: np.ndarray) -> tuple[pd.Categorical, np.ndarray]:
        """The chromosomes and positions of keys."""
        chroms = pd.Categorical.from_codes(keys >> _POSITION_BITS, pd.Index(list(self._codes), dtype=object))
        return chroms, position_of(keys)

    def in_genome_order(self, keys: np.ndarray) -> np.ndarray:
        """Sorted keys, with chr2 before chr10 whichever was met first."""
        names = sorted(self._codes, key=lambda name: (not re.fullmatch(r"chr\d+", name), len(name), name))
        edges = np.searchsorted(keys, np.arange(len(self._codes) + 1) << _POSITION_BITS)
        return np.concatenate([keys[:0], *(keys[edges[self._codes[n]] : edges[self._codes[n] + 1]] for n in names)])


def position_of(keys: np.ndarray) -> np.ndarray:
    """Keys less their chromosome."""
    return keys & ((1 << _POSITION_BITS) - 1)


def find(wanted: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Where each of `wanted` is in the sorted `among`; -1 where it is absent."""
    if not len(among):
        return np.full(len(wanted), -1)
    at = np.minimum(np.searchsorted(among, wanted), len(among) - 1)
    return np.where(among[at] == wanted, at, -1)


def sorted_union(arrays: list[np.ndarray]) -> np.ndarray:
    """The distinct keys of sorted arrays. A stable sort merges their runs in linear time."""
    union = np.empty(0, np.int64)
    for keys in arrays:
        both = np.sort(np.concatenate([union, keys]), kind="stable")
        union = both[np.diff(both, prepend=-2) != 0]
    return union
