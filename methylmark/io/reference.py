"""Stretches of a reference genome, from FASTA or 2bit."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from methylmark.genome import chromosome_name
from methylmark.io.atomic import PathLike
from methylmark.io.scratch import scratch_folder
from methylmark.io.two_bit import TwoBitFile, is_two_bit
from methylmark.plugins import require
from methylmark.schema import InputError

_PIECE = 1 << 24  # bases in memory at once


class Reference:
    """An open reference. Chromosomes may be spelt either way: ``1`` or ``chr1``."""

    def __init__(self, handle: Any, lengths: dict[str, int], scratch: Path, fasta: Path | None) -> None:
        self._handle, self._scratch, self._fasta = handle, scratch, fasta
        self._spelling = {chromosome_name(name): name for name in lengths}
        self.lengths = {chromosome_name(name): length for name, length in lengths.items()}

    def fetch(self, chrom: str, start: int, end: int) -> bytes:
        """The bases from `start` to `end`, in upper case, with N wherever the reference has none."""
        name = chromosome_name(chrom)
        first, last = max(int(start), 0), min(int(end), self.lengths.get(name, 0))
        if first >= last:
            return b"N" * (end - start)
        try:
            bases = self._handle.fetch(self._spelling[name], first, last)
        except InputError:
            raise
        except (KeyError, OSError, ValueError) as error:
            raise _unreadable(self._fasta.readlink() if self._fasta else "The reference") from error
        return b"N" * (first - start) + bases.upper().encode() + b"N" * (end - last)

    def as_fasta(self, names: Sequence[str]) -> Path:
        """An indexed FASTA that spells chromosomes as `names` does, for decoding CRAM. It lasts while this is open."""
        shared = [name for name in names if chromosome_name(name) in self.lengths]
        if self._fasta and all(self._spelling[chromosome_name(name)] == name for name in shared):
            return self._fasta
        path, index = self._scratch / "respelt.fa", []
        with path.open("wb") as file:
            for name in shared:
                length = self.lengths[chromosome_name(name)]
                file.write(f">{name}\n".encode())
                index.append(f"{name}\t{length}\t{file.tell()}\t{length}\t{length + 1}\n")
                file.writelines(self.fetch(name, at, min(at + _PIECE, length)) for at in range(0, length, _PIECE))
                file.write(b"\n")
        Path(f"{path}.fai").write_text("".join(index), encoding="utf-8")
        return path


@contextlib.contextmanager
def open_reference(path: PathLike) -> Iterator[Reference]:
    """Open a FASTA, bgzipped FASTA or 2bit file. A missing index is built in a scratch folder, not beside the file."""
    source = Path(path).absolute()
    with scratch_folder() as folder:
        fasta = None if is_two_bit(source) else _linked(source, folder)
        handle: Any
        if fasta:
            pysam = require("pysam", extra="reads")
            pysam.set_verbosity(0)
            try:
                handle = pysam.FastaFile(str(fasta))
                lengths = dict(zip(handle.references, handle.lengths, strict=True))
            except (OSError, ValueError) as error:
                (folder / "probe").write_bytes(bytes(1 << 16))  # htslib does not say that its index found no room
                raise _unreadable(path) from error
        else:
            handle = TwoBitFile(path)
            lengths = {name: record.length for name, record in handle.records.items()}
        with contextlib.closing(handle):
            yield Reference(handle, lengths, folder, fasta)


def _unreadable(path: object) -> InputError:
    return InputError(
        f"{path} cannot be opened as a reference. Give a whole FASTA (plain, or compressed with bgzip rather "
        "than gzip) with an index that is up to date or with none, or a 2bit file."
    )


def _linked(fasta: Path, folder: Path) -> Path:
    link, indexes = folder / "reference.fa", (".fai", ".gzi") if fasta.suffix in (".gz", ".bgz") else (".fai",)
    link.symlink_to(fasta)
    if all(Path(f"{fasta}{suffix}").exists() for suffix in indexes):
        for suffix in indexes:
            Path(f"{link}{suffix}").symlink_to(f"{fasta}{suffix}")
    return link
