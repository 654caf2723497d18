"""Where a panel came from, and which samples it has seen."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from anndata import AnnData

import methylmark
from methylmark import schema


def describe_origin(data: AnnData, *, method: str, **facts: Any) -> dict[str, Any]:
    """The provenance of a panel fitted on `data`. It names files without their folders, and no sample."""
    return {
        "method": method,
        "methylmark": methylmark.__version__,
        "simulated": bool(data.uns.get(schema.SIMULATED, False)),
        "inputs": [{"file": path.name, "sha256": _checksum(path)} for path in _source_files(data)],
        **facts,
    }


def fingerprints(ids: Iterable[object]) -> list[str]:
    """Short hashes by which a panel knows a sample or patient again, without spelling out its id."""
    return [hashlib.sha256(str(name).strip().casefold().encode()).hexdigest()[:12] for name in ids]


def were_seen(ids: Iterable[object], seen: Iterable[str]) -> np.ndarray:
    """Which ids are among the fingerprints `seen`."""
    return np.isin(fingerprints(ids), list(seen))


def _source_files(data: AnnData) -> list[Path]:
    return [path for path in map(Path, data.uns.get(schema.SOURCES, [])) if path.is_file()]


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
