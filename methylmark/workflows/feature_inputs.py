"""The inputs of `train` as one dataset."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TypeAlias

import anndata
import numpy as np
import pandas as pd
from anndata import AnnData

from methylmark import schema
from methylmark.fragments.settings import SCAN, ScanSettings
from methylmark.io.alignments import is_alignment
from methylmark.io.atomic import PathLike
from methylmark.io.feature_table import FAMILY, Patterns, name_families, read_feature_table
from methylmark.io.h5ad import read_h5ad
from methylmark.io.samples import Samples, join_samples, read_samples, require_unique
from methylmark.io.stacking import merged_uns
from methylmark.schema import InputError, add_note, some_of

Features: TypeAlias = AnnData | pd.DataFrame | PathLike


def read_features(
    inputs: Sequence[Features],
    *,
    samples: Samples | None = None,
    drop_unmatched: bool = False,
    patterns: Patterns | None = None,
    reserved: Collection[str] = (),
) -> AnnData:
    """Read and join the inputs, leaving them as they are. With none, the result holds just the sheet's samples."""
    sheet = None if samples is None else read_samples(samples)
    if not inputs:
        if sheet is None:
            raise InputError("No features were given.")
        return AnnData(np.empty((len(sheet), 0), np.float32), obs=sheet, var=pd.DataFrame({FAMILY: []}, dtype=object))
    ids = [] if sheet is None else list(sheet.index)
    by_features: dict[tuple[str, ...], list[AnnData]] = {}
    for item in inputs:
        data = _read_one(item, patterns, ids, reserved)
        by_features.setdefault(tuple(sorted(data.var_names)), []).append(data)
    data = _side_by_side([_stacked(parts) for parts in by_features.values()])
    return data if samples is None else join_samples(data, samples, drop_unmatched=drop_unmatched)


def feature_kind(data: AnnData) -> str:
    """An array is a plain table here: scoring would convert its scale, which training does not."""
    kind = data.uns.get(schema.KIND, "array")
    return "table" if kind == "array" else kind


def _read_one(item: Features, patterns: Patterns | None, ids: list[str], reserved: Collection[str]) -> AnnData:
    if isinstance(item, AnnData):
        found, source = item, {}
    elif isinstance(item, pd.DataFrame):
        return read_feature_table(item, patterns=patterns, ids=ids, reserved=reserved)
    elif is_alignment(item):
        raise InputError(f"{item} holds reads. Turn them into features first, with `methylmark fragments`.")
    elif Path(item).suffix.lower() == ".h5ad":
        found, source = read_h5ad(item), {schema.SOURCES: [os.fspath(item)]}
    else:
        return read_feature_table(item, patterns=patterns, ids=ids, reserved=reserved)
    var = found.var.copy()
    if patterns or FAMILY not in var:
        named = name_families(list(var.index), patterns, all_are_features=True)
        var[FAMILY] = np.where(named == "", var.get(FAMILY, "other"), named)
    values = found.X.toarray() if hasattr(found.X, "toarray") else found.X
    if values is None or np.isinf(values).any():
        raise InputError("The features must be finite numbers, or missing.")
    uns = {**found.uns, **source, schema.KIND: feature_kind(found)}
    return AnnData(
        np.asarray(values), obs=found.obs.copy(), var=var, uns=uns, obsm=dict(found.obsm), layers=_layers(found)
    )


def _layers(data: AnnData) -> dict[str, np.ndarray]:
    return {name: layer for name, layer in data.layers.items() if name is not None}


def _stacked(parts: list[AnnData]) -> AnnData:
    if len(parts) == 1:
        return parts[0]
    require_unique([name for part in parts for name in part.obs_names], what="sample id", where="these files")
    data = anndata.concat([part[:, parts[0].var_names] for part in parts], join="outer", merge="first")
    return _with_uns(data, parts)


def _side_by_side(parts: list[AnnData]) -> AnnData:
    if len(parts) == 1:
        return parts[0]
    _require_same_scan(parts)
    shared = [name for name in parts[0].obs_names if all(name in part.obs_names for part in parts)]
    if not shared:
        raise InputError("The inputs have neither the same features nor any sample in common, so cannot be joined.")
    var = pd.concat([part.var.astype({FAMILY: object}) for part in parts])
    require_unique(var.index, what="feature", where="these files")
    obs = pd.concat([part.obs.loc[shared] for part in parts], axis=1)
    obsm = {key: value for part in parts for key, value in part[shared].obsm.items()}
    values = np.hstack([part.X[part.obs_names.get_indexer(shared)] for part in parts])
    data = _with_uns(AnnData(values, obs=obs.loc[:, ~obs.columns.duplicated()], var=var, obsm=obsm), parts)
    if lost := sorted({name for part in parts for name in part.obs_names} - set(shared)):
        add_note(data, f"Left out {len(lost)} samples that are not in every input: {some_of(lost)}.")
    return data


def _with_uns(data: AnnData, parts: list[AnnData]) -> AnnData:
    _require_same_scan(parts)
    data.uns = merged_uns(parts)
    return data


def _require_same_scan(parts: list[AnnData]) -> None:
    scans = [ScanSettings.of(part) for part in parts if SCAN in part.uns]
    for scan in scans[1:]:
        if different := scan.differences(scans[0]):
            raise InputError(f"The inputs were scanned with different {' and '.join(different)}. Scan them alike.")
