"""Single-base variant calls, a stretch of one chromosome at a time."""

from typing import NamedTuple

import numpy as np

BASES = "ACGT"
UNKNOWN = 4  # the code of any other letter
MAX_POSITION = 1 << 30  # so that a position and a base fit 32 bits

_CODES = bytes(BASES.find(chr(letter)) % (UNKNOWN + 1) for letter in range(256))


class Calls(NamedTuple):
    """An entry per variant allele, in order of position. Bases are indices into `BASES`."""

    chrom: str
    position: np.ndarray  # 0-based
    context: np.ndarray  # calls x 3: the reference's base before, at and after the position
    alt: np.ndarray
    depth: np.ndarray  # 0 where a VCF does not say
    alt_reads: np.ndarray
    failed: dict[str, np.ndarray]  # by filter, for those that the source can judge

    @property
    def keys(self) -> np.ndarray:
        """Each allele as one number."""
        return allele_keys(self.position, self.alt)


def allele_keys(position: np.ndarray, alt: np.ndarray) -> np.ndarray:
    """Numbers that sort as the positions do, and tell the bases apart."""
    return position.astype(np.uint32) * np.uint32(4) + alt.astype(np.uint32)


def base_codes(letters: bytes) -> np.ndarray:
    """Upper-case letters as indices into `BASES`."""
    return np.frombuffer(letters.translate(_CODES), np.uint8)


def is_among(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """``np.isin`` for a sorted array that may be far longer than `values`."""
    if not len(ordered):
        return np.zeros(len(values), dtype=bool)
    return ordered[np.minimum(ordered.searchsorted(values), len(ordered) - 1)] == values
