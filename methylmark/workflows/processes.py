"""Worker processes for batches whose work holds the GIL. They take a second to start, so threads come first."""

import logging
import os
from collections.abc import Callable, Sequence
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import TypeVar

from methylmark.parallel import thread_map, worker_count
from methylmark.schema import log

T = TypeVar("T")
R = TypeVar("R")

START_SECONDS = 1.2


def map_on_cores(
    function: Callable[[T], R], items: Sequence[T], n_jobs: int | None, *, python_seconds: float
) -> list[R]:
    """``[function(item) for item in items]``, in processes if sharing out `python_seconds` repays their start."""
    workers = min(worker_count(n_jobs), len(items))
    if workers < 2 or python_seconds * (1 - 1 / workers) < START_SECONDS:
        return thread_map(function, items, n_jobs)
    from joblib import Parallel, delayed

    outcomes = Parallel(workers, backend="loky")(delayed(_in_worker)(function, item, Path.cwd()) for item in items)
    for _, notes in outcomes:
        for note in notes:
            log.warning(note)
    return [result for result, _ in outcomes]


def _in_worker(function: Callable[[T], R], item: T, folder: Path) -> tuple[R, list[str]]:
    """Workers outlive a call, so each takes up the caller's folder anew. Notes go back to the caller's log."""
    os.chdir(folder)
    handler = BufferingHandler(capacity=1 << 20)
    handler.setLevel(logging.WARNING)
    log.addHandler(handler)
    try:
        return function(item), [record.getMessage() for record in handler.buffer]
    finally:
        log.removeHandler(handler)
