"""Feature tables made elsewhere: a row per sample, with labels and other facts perhaps among the columns."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd
from anndata import AnnData

from methylmark import schema
from methylmark.io.atomic import PathLike
from methylmark.io.patients import text_table
from methylmark.io.samples import read_samples, require_unique
from methylmark.io.tables import infer_numbers, name_key
from methylmark.schema import InputError, add_note, some_of

FAMILY = "family"  # a column of ``var``

Patterns = Mapping[str, Sequence[str]]  # each family's shell-style patterns of feature names

_FEWEST_IN_FAMILY, _MOST_FAMILIES = 5, 8


def read_feature_table(
    source: PathLike | pd.DataFrame,
    *,
    patterns: Patterns | None = None,
    features: Collection[str] = (),
    ids: Collection[str] = (),
    reserved: Collection[str] = (),
) -> AnnData:
    """Read a table into samples x features, with each feature's family in ``var`` and other columns in ``obs``.

    The features are the known `features`, else the columns that match `patterns`, else those that `name_families`
    finds. A column among `reserved`, such as the label, is never one. A table whose header holds the sample `ids`,
    or whose first column holds the `features`, is turned round.
    """
    path = "The table" if isinstance(source, pd.DataFrame) else source
    table = _samples_in_rows(text_table(source), features, ids)
    require_unique(table.columns, what="column name", where=path)
    cells = table.to_numpy(dtype=object)
    numbers = pd.to_numeric(cells.ravel(), errors="coerce").astype(float).reshape(cells.shape)
    is_text = np.isnan(numbers) & pd.notna(cells)
    free = ~np.isin([name_key(name) for name in table.columns], [name_key(name) for name in reserved])
    free[:1] = False  # the ids
    numeric = free & (is_text.sum(axis=0) <= np.isfinite(numbers).sum(axis=0))
    families = np.full(table.shape[1], "", dtype=object)
    if features:
        families[table.columns.isin(list(features))] = "features"
    else:
        families[numeric] = name_families(list(table.columns[numeric]), patterns, all_are_features=numeric[1:].all())
    chosen = families != ""
    if not chosen.any():
        hint = "It has none of the panel's." if features else "Name them, as in --family 'ratio=ratio_*'."
        raise InputError(f"{path}: cannot tell which columns are features, among {some_of(table.columns)}. {hint}")
    for row, column in np.argwhere((is_text | np.isinf(numbers)) & chosen)[:1]:
        raise InputError(
            f"{path}: {table.columns[column]!r} holds {cells[row, column]!r}, which is not a finite number."
        )
    obs = infer_numbers(read_samples(table.loc[:, ~chosen], ids=list(ids)))
    var = pd.DataFrame({FAMILY: families[chosen]}, index=table.columns[chosen].astype(object))
    uns = {schema.KIND: "table", schema.SOURCES: [] if isinstance(source, pd.DataFrame) else [os.fspath(path)]}
    data = AnnData(numbers[:, chosen].astype(np.float32), obs=obs, var=var, uns=uns)
    if not (features or patterns) and (unused := list(table.columns[numeric & ~chosen])):
        add_note(data, f"These numeric columns belong to no family, and are not used as features: {some_of(unused)}.")
    return data


def name_families(names: Sequence[str], patterns: Patterns | None, *, all_are_features: bool) -> np.ndarray:
    """Each name's family, or an empty text: by `patterns`, or else by the first word that five or more share.

    A lone column, such as an age or a tumour fraction, is left out, since it may give the label away. Names that
    share no words, such as genes, make one family if `all_are_features`.
    """
    families = np.full(len(names), "", dtype=object)
    for family, globs in (patterns or {}).items():
        matched = np.array(
            [any(fnmatchcase(name.casefold(), glob.casefold()) for glob in globs) for name in names], bool
        )
        families[matched & (families == "")] = family
    if patterns:
        return families
    groups = defaultdict(list)
    for i, name in enumerate(names):
        groups[_first_word(name)].append(i)
    large = {word: members for word, members in groups.items() if word and len(members) >= _FEWEST_IN_FAMILY}
    if len(large) > _MOST_FAMILIES or 2 * sum(map(len, large.values())) < len(names):
        return np.full(len(names), "features" if all_are_features else "", dtype=object)
    for word, members in large.items():
        shared = os.path.commonprefix([names[i] for i in members])  # noqa: RUF071 (names, not paths)
        families[members] = re.sub(r"[\W\d_]+", "_", re.sub(r"[\W_]chr$", "", shared)).strip("_").lower() or word
    return families


def _first_word(name: str) -> str:
    return "motif" if re.fullmatch("[ACGT]{4}", name) else re.split(r"[\W\d_]", name)[0].casefold()


def _samples_in_rows(table: pd.DataFrame, features: Collection[str], ids: Collection[str]) -> pd.DataFrame:
    header, first = set(table.columns), set(table.iloc[:, :1].to_numpy().ravel())
    as_it_is = len(header.intersection(features)) + len(first.intersection(ids))
    if len(first.intersection(features)) + len(header.intersection(ids)) <= as_it_is:
        return table
    return table.set_index(table.columns[0]).T.rename_axis(index="sample", columns=None).reset_index()
