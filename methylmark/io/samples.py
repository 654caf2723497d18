"""Sample sheets, and joining them to data by id."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

import pandas as pd
from anndata import AnnData

from methylmark.io.atomic import PathLike
from methylmark.io.sheets import FILE_COLUMN, Sheet, read_sheet
from methylmark.io.tables import find_column, infer_numbers
from methylmark.schema import REASON, InputError, add_note, some_of

Samples: TypeAlias = PathLike | pd.DataFrame


def read_samples(samples: Samples, *, ids: Sequence[str] = (), by_file: bool = False) -> pd.DataFrame:
    """Read a sample sheet, indexed by sample id: a table, a workbook, Illumina's layout, an SDRF or a GEO series.

    The id column is the one that holds most of `ids`; failing that, the one named like ``sample``, or the first.
    With `by_file`, `ids` come from file names, and a column of files is not the id.
    """
    if isinstance(samples, pd.DataFrame):
        drop = isinstance(samples.index, pd.RangeIndex) or samples.index.name in samples
        sheet = Sheet(samples.reset_index(drop=drop))
    else:
        sheet = read_sheet(samples)
    table = sheet.table
    require_unique(table.columns, what="column name", where="the sample sheet")
    if table.empty:
        raise InputError("The sample sheet has no rows.")
    id_column = _id_column(sheet, ids, by_file)
    if table[id_column].isna().any():
        raise InputError(f"The sample sheet has rows with no id in column {id_column!r}. Fill them in or remove them.")
    table = sheet.one_row_each(id_column)
    index = pd.Index(table[id_column].astype(str).str.strip().to_numpy(), name="sample")
    require_unique(index, what="sample id", where="the sample sheet")
    # Beside the data, a "reason" is a reader's, and means no call.
    table = table.drop(columns=id_column).rename(columns={name: f"{name}_in_sheet" for name in ("sample", REASON)})
    return (table if isinstance(samples, pd.DataFrame) else infer_numbers(table)).set_axis(index)


def _id_column(sheet: Sheet, ids: Sequence[str], by_file: bool) -> str:
    table, wanted = sheet.table, {_spelling_key(name) for name in ids}
    named = find_column(table.columns, sheet.id_columns)
    columns = [name for name in table.columns if not (by_file and FILE_COLUMN.search(str(name)))] or list(table.columns)
    found = {
        name: len(wanted.intersection(map(_spelling_key, table[name].dropna()))) if wanted else 0 for name in columns
    }
    if sheet.fault and not any(found.values()) and any(re.search(r"\d{9}", name) for name in ids):
        raise InputError(sheet.fault)
    return max(columns, key=lambda name: (found[name], name == named))


def join_samples(data: AnnData, samples: Samples, *, drop_unmatched: bool = False) -> AnnData:
    """The data with the sheet's columns in ``obs``, matched by id and never by order. The values are not copied.

    Ids that R respelt (``123-A`` as ``X123.A``) or that differ in letter case match, and take the sheet's spelling.
    A sample that the sheet lacks is an error, unless `drop_unmatched`.
    """
    sheet = read_samples(samples, ids=list(data.obs_names))
    matches = match_ids(list(data.obs_names), list(sheet.index))
    unmatched = [name for name in data.obs_names if name not in matches]
    unused = sheet.index.difference(list(matches.values()), sort=False)
    if unmatched and not (drop_unmatched and matches):
        spare = f" The sheet's unused ids are {some_of(unused)}." if len(unused) else ""
        raise InputError(
            f"{len(unmatched)} of {data.n_obs} samples are not in the sample sheet: {some_of(unmatched)}.{spare} "
            "Correct the ids or add the rows; to leave these samples out, pass --drop-unmatched."
        )
    kept = data[list(matches)].copy() if unmatched else data
    rows = sheet.loc[list(matches.values())]
    own = kept.obs.drop(columns=rows.columns, errors="ignore").set_axis(rows.index)
    layers = {name: layer for name, layer in kept.layers.items() if name is not None}
    obsm = {k: v.set_axis(rows.index) if isinstance(v, pd.DataFrame) else v for k, v in kept.obsm.items()}
    joined = AnnData(kept.X, obs=rows.join(own), var=kept.var.copy(), uns=dict(kept.uns), layers=layers, obsm=obsm)
    if unmatched:
        add_note(joined, f"Left out {len(unmatched)} samples that the sheet lacks: {some_of(unmatched)}.")
    if len(unused):
        add_note(joined, f"{len(unused)} rows of the sample sheet have no data: {some_of(unused)}.")
    return joined


def require_unique(names: Sequence[str] | pd.Index, *, what: str, where: object) -> None:
    """Refuse repeated names."""
    index = pd.Index(names)
    if not index.is_unique:
        repeated = index[index.duplicated()].unique()
        raise InputError(f"Duplicate {what} in {where}: {some_of(repeated)}. Rename or remove the repeats.")


def match_ids(ids: list[str], known: list[str]) -> dict[str, str]:
    """Which of `known` each of `ids` is, allowing for R's respelling and letter case."""
    exact = set(ids) & set(known)
    claims = Counter(_spelling_key(name) for name in [*ids, *known] if name not in exact)
    by_key = {_spelling_key(name): name for name in known if name not in exact}
    matches = {}
    for name in ids:
        key = _spelling_key(name)
        if name in exact:
            matches[name] = name
        elif key in by_key and claims[key] == 2:  # one on each side, or the match would be a guess
            matches[name] = by_key[key]
    return matches


def _spelling_key(name: object) -> str:
    """What survives R's ``make.names`` and a change of letter case."""
    return re.sub(r"^x(?=[\d.])", "", re.sub(r"[\W_]", ".", str(name).strip().casefold()))
