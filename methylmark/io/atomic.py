"""Writes that finish whole or leave nothing."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from methylmark.schema import InputError

PathLike = str | os.PathLike[str]

# Lists the files of the result in a folder, so that the next result removes those that it does not replace.
_RESULT_LIST = ".methylmark-files"
# A demo's inputs, and data that took long to make. Later results are made from them, so they never go stale.
_DATA = re.compile(r"input/.*|.*\.(h5ad|toml)")


@contextlib.contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path of the same name, and move it to `path` if the block finishes."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{target} is a folder: name a file to write.")
    with _scratch_in(target.parent) as scratch:
        yield scratch / target.name
        _publish(scratch / target.name, target)


@contextlib.contextmanager
def atomic_folder(path: PathLike) -> Iterator[Path]:
    """Yield a scratch folder, and move its files into `path` if the block finishes.

    They take the place of the result that was there. Data (``input/``, ``.h5ad``, ``.toml``) are never removed, nor
    are files that methylmark did not write or that were edited since.
    """
    target = Path(path)
    with _scratch_in(target) as scratch:
        yield scratch
        names = sorted(file.relative_to(scratch).as_posix() for file in scratch.rglob("*") if file.is_file())
        (scratch / _RESULT_LIST).write_text("\n".join(names), encoding="utf-8")
        stale = _files_of_result(target) - {(target / name).resolve() for name in names}
        for name in [*names, _RESULT_LIST]:
            _publish(scratch / name, target / name)
        for file in stale:
            file.unlink(missing_ok=True)


def write_text(text: str, path: PathLike) -> None:
    """Write UTF-8 text atomically."""
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


def write_json(content: Any, path: PathLike) -> None:
    """Write indented JSON atomically. NumPy values become plain ones, and NaN becomes null."""
    encoded = msgspec.json.encode(content, enc_hook=lambda value: value.tolist())
    write_text(msgspec.json.format(encoded).decode() + "\n", path)


@contextlib.contextmanager
def _scratch_in(folder: Path) -> Iterator[Path]:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, where a folder is needed for the output.")
    folder.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".methylmark-partial-", dir=folder))
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _publish(source: Path, target: Path) -> None:
    with source.open("rb+") as file:
        os.fsync(file.fileno())
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)


def _files_of_result(folder: Path) -> set[Path]:
    listing = folder / _RESULT_LIST
    names = listing.read_text(encoding="utf-8").splitlines() if listing.exists() else []
    files = {(folder / name).resolve() for name in names if not _DATA.fullmatch(name)}
    inside = [file for file in files if file.is_relative_to(folder.resolve()) and file.is_file()]
    return {file for file in inside if file.stat().st_mtime_ns <= listing.stat().st_mtime_ns}
