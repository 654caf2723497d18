"""BIOM tables: version 1 (JSON) and version 2 (HDF5)."""

import json
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from scipy import sparse

from methylmark.io.microbes.counts import Counts, require_size
from methylmark.io.text import open_bytes
from methylmark.schema import InputError

_HDF5 = b"\x89HDF"


class _Entry(msgspec.Struct):
    id: str | int
    metadata: dict[str, Any] | None = None


class _Table(msgspec.Struct):
    rows: list[_Entry]
    columns: list[_Entry]
    matrix_type: str
    data: list[list[float]]


def is_biom(path: Path) -> bool:
    with open_bytes(path) as stream:
        return stream.read(64).lstrip().startswith((_HDF5, b"{"))


def read_biom(path: Path) -> Counts:
    with open_bytes(path) as stream:
        start = stream.read(len(_HDF5))
        text = b"" if start == _HDF5 else start + stream.read()
    try:
        return _from_json(text, path) if text else _from_hdf5(path)
    except InputError:
        raise
    except (msgspec.MsgspecError, AttributeError, LookupError, OSError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a whole BIOM table ({error}). Export it again.") from error


def _from_json(text: bytes, path: Path) -> Counts:
    table = msgspec.json.decode(text, type=_Table)
    samples, ids = ([str(entry.id) for entry in entries] for entries in (table.columns, table.rows))
    require_size(len(samples), len(ids), path)
    if table.matrix_type == "dense":
        values = np.array(table.data).reshape(len(ids), len(samples))
    else:
        rows, columns, counts = np.array(table.data).reshape(len(table.data), 3).T
        values = sparse.csr_array((counts, (rows.astype(int), columns.astype(int))), shape=(len(ids), len(samples)))
    taxonomies = [_taxonomy(entry.metadata) for entry in table.rows]
    return Counts(samples, ids, _lineages(ids, taxonomies), values.T)


def _from_hdf5(path: Path) -> Counts:
    import h5py

    with h5py.File(path) as file:
        require_size(len(file["sample/ids"]), len(file["observation/ids"]), path)
        samples, ids = (file[f"{axis}/ids"].asstr()[:].tolist() for axis in ("sample", "observation"))
        parts = tuple(file[f"observation/matrix/{part}"][:] for part in ("data", "indices", "indptr"))
        metadata = file["observation"].get("metadata", {})
        if isinstance(metadata, h5py.Dataset):  # version 2.0 keeps it all as one JSON string
            taxonomies = [_taxonomy(entry) for entry in json.loads(metadata[0]) or [None] * len(ids)]
        else:
            stored = _taxonomy(metadata)
            taxonomies = [None] * len(ids) if stored is None else stored.asstr()[:].tolist()
    if (np.diff(parts[2].astype(np.int64)) < 0).any():  # SciPy's own check skips this where the last entry is 0 or less
        raise ValueError("its rows are out of order")
    values = sparse.csr_array(parts, shape=(len(ids), len(samples)))
    values.check_format()
    return Counts(samples, ids, _lineages(ids, taxonomies), values.T)


def _taxonomy(metadata: Any) -> Any:
    return next((metadata[key] for key in metadata or () if key.casefold() in ("taxonomy", "taxon")), None)


def _lineages(ids: list[str], taxonomies: list[Any]) -> list[str]:
    return [
        name if not taxonomy else taxonomy if isinstance(taxonomy, str) else ";".join(taxonomy)
        for name, taxonomy in zip(ids, taxonomies, strict=True)
    ]
