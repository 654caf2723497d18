"""UCSC's 2bit genomes. Every size and offset is checked against the file's own size before it is used."""

import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from methylmark.io.atomic import PathLike
from methylmark.schema import InputError

MAGIC = b"\x43\x27\x41\x1a"
LETTERS = b"TCAG"  # by code. The low bit marks C and G, and the high bit flips to the complement.

_LETTERS_OF_BYTE = np.frombuffer(LETTERS, np.uint8)[np.arange(256)[:, None] >> [6, 4, 2, 0] & 3].copy().view(np.uint32)


def is_two_bit(path: PathLike) -> bool:
    """Whether a file is in UCSC's 2bit format."""
    with Path(path).open("rb") as file:
        return file.read(4) == MAGIC


@dataclass(frozen=True)
class Record:
    """One sequence: its length, its runs of unknown bases, and where its bases lie in the file."""

    length: int
    gap_starts: np.ndarray
    gap_ends: np.ndarray
    offset: int


class TwoBitFile:
    """An open 2bit file, for one thread."""

    def __init__(self, path: PathLike) -> None:
        self._path, self._size = path, Path(path).stat().st_size
        self._file = Path(path).open("rb")  # noqa: SIM115
        try:
            _, version, count, _ = struct.unpack("<4I", self._read(16))
            names = (self._read(self._read(1)[0]).decode(errors="replace") for _ in range(count))
            index = [(name, int.from_bytes(self._read(8 if version else 4), "little")) for name in names]
            self.records = {name: self._record(offset) for name, offset in index}
            if len(self.records) < count:
                raise InputError(f"{path} holds a sequence twice. Keep one of them.")
        except BaseException:
            self.close()
            raise

    def packed(self, name: str, first: int, last: int) -> bytes:
        """The bytes that hold the bases from `first` to `last`, four each. An unknown base reads as T."""
        self._file.seek(self.records[name].offset + first // 4)
        return self._read((last + 3) // 4 - first // 4)

    def fetch(self, name: str, first: int, last: int) -> str:
        """The bases from `first` to `last`, which lie within the sequence, in upper case."""
        record, codes = self.records[name], np.frombuffer(self.packed(name, first, last), np.uint8)
        letters = _LETTERS_OF_BYTE.take(codes).view(np.uint8)[first % 4 :][: last - first]
        for gap in np.flatnonzero((record.gap_starts < last) & (record.gap_ends > first)):
            letters[max(record.gap_starts[gap] - first, 0) : record.gap_ends[gap] - first] = ord("N")
        return letters.tobytes().decode()

    def close(self) -> None:
        self._file.close()

    def _record(self, offset: int) -> Record:
        self._file.seek(min(offset, self._size))
        length, n_gaps = struct.unpack("<2I", self._read(8))
        starts, sizes = np.frombuffer(self._read(8 * n_gaps), "<u4").reshape(2, n_gaps).astype(np.int64)
        self._file.seek(8 * struct.unpack("<I", self._read(4))[0] + 4, 1)  # past the soft mask
        self._require(self._file.tell() + (length + 3) // 4 <= self._size and not (starts + sizes > length).any())
        return Record(length, starts, starts + sizes, self._file.tell())

    def _read(self, size: int) -> bytes:
        self._require(self._file.tell() + size <= self._size)
        return self._file.read(size)

    def _require(self, is_whole: bool) -> None:
        if not is_whole:
            raise InputError(f"{self._path} is cut off or damaged. Copy or download it again.")
