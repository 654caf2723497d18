"""Which columns of a table can be predictors, and the features that they, taxa and ratios give."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
from anndata import AnnData

from methylmark.io.patients import is_identifier
from methylmark.io.tables import find_column
from methylmark.preprocess.clinical.cells import Cells
from methylmark.preprocess.clinical.recipe import Feature, clade_members
from methylmark.schema import InputError

MAX_LEVELS = 20
ORIGIN = "where samples came from (to use one, name it with --columns)"

_FEWEST_NUMBERS = 6  # with fewer distinct numbers, words among them are more categories, as in grades 1, 2, 3 and X
_ORIGIN = re.compile(r"(?i)(^|[\W_])(cohort|batch|study|cent(re|er)|site|hospital|plate|sample.origin)($|[\W_])")
_DATE_NAME = re.compile(r"(?i)(^|[\W_])(date|dob)($|[\W_])")


def is_numeric(cells: Cells) -> bool:
    """Whether a column holds quantities."""
    if cells.is_number[cells.filled].all() and len(cells.units) <= 1:
        return True
    distinct = pd.Series(cells.numbers(strict=False)).nunique()
    return 2 * cells.is_number.sum() >= cells.filled.sum() and distinct >= _FEWEST_NUMBERS


def why_unusable(cells: Cells, *, chosen: bool) -> str | None:
    """Why a column is no predictor, if it is not. Users can have `chosen` one that only looks like a bad one."""
    numeric, n_filled = is_numeric(cells), int(cells.filled.sum())
    if not n_filled:
        return "empty"
    n_levels = pd.Series(cells.numbers(strict=False)).nunique() if numeric else len(cells.levels())
    if n_levels == 1 and cells.is_number[cells.filled].all() == numeric:
        return "constant"
    if is_identifier(cells.name) and not (chosen and numeric and not _counts_rows(cells)):
        return "identifiers"
    if numeric and _counts_rows(cells) and not chosen:
        return "row numbers"
    if cells.are_dates() or (_DATE_NAME.search(cells.name) and not chosen):
        return "dates"
    if not numeric and (n_levels > MAX_LEVELS or (n_levels > 4 and 2 * n_levels > n_filled)):
        return "free text"
    if _ORIGIN.search(cells.name) and (not numeric or _are_codes(cells)) and not chosen:
        return ORIGIN
    return None


def column_features(cells: Cells) -> list[Feature]:
    """A numeric column's feature, or an indicator for each category but the commonest."""
    if is_numeric(cells):
        return [Feature(cells.name, "number", (cells.name,), unit="".join(cells.units[:1]))]
    levels = tuple(cells.levels())
    return [
        Feature(f"{cells.name}={level}", "category", (cells.name,), level=level, levels=levels) for level in levels[1:]
    ]


def taxon_features(taxa: Iterable[str]) -> list[Feature]:
    return [Feature(name, "taxon", (name,)) for name in taxa]


def ratio_feature(text: str, table: pd.DataFrame, abundances: AnnData | None) -> Feature:
    """The feature for ``A/B`` or ``name=A/B``, where both are columns, or both are clades of any rank."""
    name, _, formula = (part.strip() for part in text.rpartition("="))
    # Names such as "AST (IU/L)" hold slashes of their own.
    pairs = [(formula[: at.start()].strip(), formula[at.end() :].strip()) for at in re.finditer("/", formula)]
    for pair in filter(all, pairs):
        top, bottom = (find_column(table, [side]) for side in pair)
        if top is not None and bottom is not None:
            floors = _half_least(Cells(table[top])), _half_least(Cells(table[bottom]))
            return Feature(name or formula, "ratio", (top, bottom), floors=floors)
        if abundances is not None and all(clade_members(abundances, side).any() for side in pair):
            return Feature(name or formula, "taxon_ratio", pair)
    raise InputError(
        f"The ratio {text!r} must be A/B, where both are columns of the table, or both are taxa of the abundances at "
        "their --rank or above it."
    )


def _half_least(cells: Cells) -> float:
    values = cells.numbers()
    if (values < 0).any() or not (values > 0).any():
        raise InputError(f"A ratio needs amounts of 0 or more, and some above 0, which {cells.name!r} does not hold.")
    return float(values[values > 0].min() / 2)


def _counts_rows(cells: Cells) -> bool:
    """Whole numbers that rise down the table, mostly by one."""
    steps = np.diff(cells.numbers(strict=False))
    return bool(len(steps) >= 9 and (steps > 0).all() and not (steps % 1).any() and (steps == 1).mean() > 0.8)


def _are_codes(cells: Cells) -> bool:
    values = cells.numbers(strict=False)[cells.is_number]
    return not (values % 1).any() and len(np.unique(values)) <= MAX_LEVELS
