"""A checksum after the end of an HDF5 file. Other readers ignore it, and HDF5 cuts it off when it edits the file."""

from pathlib import Path
from typing import BinaryIO

from isal.isal_zlib import crc32

from methylmark.io.atomic import PathLike
from methylmark.schema import InputError

_MARK = b"methylmark-crc32"
_SEAL_BYTES = len(_MARK) + 4


def seal(path: Path) -> None:
    """Add the checksum to a finished file."""
    with path.open("rb+") as file:
        file.write(_seal_of(file, path.stat().st_size))


def require_unchanged(path: PathLike) -> None:
    """Refuse a file that does not fit its checksum. One that has none passes."""
    with Path(path).open("rb") as file:
        size = file.seek(max(Path(path).stat().st_size - _SEAL_BYTES, 0))
        if (stored := file.read()).startswith(_MARK) and stored != _seal_of(file, size):
            raise InputError(f"{path} is damaged: its bytes have changed since it was written. Copy or write it again.")


def _seal_of(file: BinaryIO, size: int) -> bytes:
    file.seek(0)
    checksum = 0
    while block := file.read(min(size - file.tell(), 1 << 20)):
        checksum = crc32(block, checksum)
    return _MARK + checksum.to_bytes(4, "little")
