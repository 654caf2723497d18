"""Folders for unfinished work. Those that a killed process left go when the next one works in the same place."""

import contextlib
import errno
import functools
import os
import platform
import re
import shutil
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

PREFIX = ".methylmark-partial-"

# A cluster's file system may not show one machine's locks to another, so each machine judges only its own.
_OWN_PREFIX = f"{PREFIX}{zlib.crc32(platform.node().encode()):08x}-"
_ABANDONED_AFTER_S = 7 * 24 * 3600
_LOCKED_WITHIN_S = 60
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class DiskFull(OSError):
    """There is no room to write. It ends a batch, where any other fault with a file costs only that file."""


@contextlib.contextmanager
def scratch_folder(parent: Path | None = None, *, target: Path | None = None) -> Iterator[Path]:
    """Yield a new folder in `parent`, or among the system's temporary files, for the work towards `target`."""
    parent = parent or Path(tempfile.gettempdir())
    try:
        _remove_abandoned(parent.absolute())
        parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=_OWN_PREFIX, dir=parent))
        with locked(scratch):
            try:
                yield scratch
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        if error.errno is None and (number := re.search(r"\(os error (\d+)\)", str(error))):  # as polars words it
            error.errno = int(number[1])
        # A message from further in stands, unless it names a file in this folder, which the user never sees.
        if error.errno not in _NO_ROOM or (isinstance(error, DiskFull) and (not target or PREFIX not in str(error))):
            raise
        what = target or f"temporary files in {parent} (TMPDIR names another place)"
        reason = os.strerror(error.errno).lower()
        raise DiskFull(error.errno, f"Could not write {what}: {reason}. Make room, and run again") from error


@functools.lru_cache(maxsize=256)  # once for each folder, which may get thousands of files
def _remove_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{PREFIX}*"):
        with contextlib.suppress(OSError), locked(folder, patience_s=0) as is_free:
            age = time.time() - folder.stat().st_mtime
            was_locked = age > _LOCKED_WITHIN_S or any(folder.iterdir())  # nothing is written before the lock is held
            is_dead = is_free and was_locked and folder.name.startswith(_OWN_PREFIX)
            if is_dead or (is_free is not False and age > _ABANDONED_AFTER_S):
                shutil.rmtree(folder)


@contextlib.contextmanager
def locked(folder: Path, *, patience_s: float = 5) -> Iterator[bool | None]:
    """Yield whether the lock came free in time, or None where there are no locks. It ends when its process does."""
    if sys.platform == "win32":
        yield None
        return
    import fcntl

    def take() -> bool | None:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return False if isinstance(error, BlockingIOError) else None
        return True

    descriptor, deadline = os.open(folder, os.O_RDONLY | os.O_DIRECTORY), time.monotonic() + patience_s
    try:
        while (is_free := take()) is False and time.monotonic() < deadline:
            time.sleep(0.01)
        yield is_free
    finally:
        os.close(descriptor)
