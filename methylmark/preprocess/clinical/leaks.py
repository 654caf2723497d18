"""Columns that give the label away, because they were filled in once the diagnosis was known."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from methylmark.preprocess.clinical.cells import Cells
from methylmark.preprocess.clinical.predictors import is_numeric
from methylmark.stats.two_groups import fisher_exact

_CHANCE = 0.01  # a pattern likelier than this by chance proves nothing
_ONE_SIDED = 20  # filled this many times more often in one class
_PURITY = 0.98  # a few slips of the pen do not make a copy of the label a predictor
_MOST_CODES = 10


def why_leaking(cells: Cells, y: np.ndarray, names: tuple[str, str]) -> str | None:
    """How a column gives the label away, if it does. `names` are the control's and the case's."""
    rates, p = _fill_rates(cells, y)
    if p < _CHANCE and rates.min() * _ONE_SIDED <= rates.max():
        return f"is filled in for {names[int(rates.argmax())]} {'only' if not rates.min() else 'almost only'}"
    if is_numeric(cells) and (side := _placeholder_class(cells, y)) is not None:
        return f"has one value for all {names[side]}, and others for the rest"
    counts = _by_level(cells, y)
    if counts is None or counts.sum(axis=0).min() < 5 or 3 * len(counts) > counts.sum():
        return None
    # Each class counts alike, or any column would seem to predict a rare class's absence.
    shares = counts / counts.sum(axis=0)
    return "has values that each belong to one class" if shares.max(axis=1).sum() / 2 >= _PURITY else None


def suspicions(cells: Cells, y: np.ndarray, names: tuple[str, str]) -> Iterator[str]:
    """Weaker signs that a column reflects how the study was run."""
    rates, p = _fill_rates(cells, y)
    if p < _CHANCE / 10 and np.ptp(rates) > 0.2:
        yield (
            f"{cells.name!r} is filled in for {rates[1]:.0%} of {names[1]} and {rates[0]:.0%} of {names[0]}. "
            "Accuracy may differ where it is ordered on other grounds."
        )
    if is_numeric(cells) and rates.min() > 0.5:
        controls, cases = (cells.numbers()[cells.filled & (y == side)] for side in (0, 1))
        if cases.min() > controls.max() or cases.max() < controls.min():
            yield f"{cells.name!r} separates the classes perfectly. Check that it was measured before diagnosis."


def _fill_rates(cells: Cells, y: np.ndarray) -> tuple[np.ndarray, float]:
    sizes, filled = np.bincount(y, minlength=2), np.bincount(y[cells.filled], minlength=2)
    return filled / sizes, 1.0 if cells.filled.all() else float(np.squeeze(fisher_exact(*filled, *(sizes - filled))))


def _placeholder_class(cells: Cells, y: np.ndarray) -> int | None:
    """The class in which a number is only a placeholder, as a tumour size of 0 is in controls."""
    values = cells.numbers(strict=False)
    sides = [values[cells.is_number & (y == side)] for side in (0, 1)]
    for side, (own, others) in enumerate((sides, sides[::-1])):
        if min(len(own), len(others)) >= 5 and not np.ptp(own) and (others != own[0]).mean() >= _PURITY:
            return side
    return None


def _by_level(cells: Cells, y: np.ndarray) -> np.ndarray | None:
    """Levels x classes, for categories and codes. Measurements may separate the classes in good faith."""
    numeric = is_numeric(cells)
    codes, levels = pd.factorize(cells.numbers(strict=False) if numeric else cells.categories())
    if numeric and (len(levels) > _MOST_CODES or (len(levels) > 2 and (levels % 1).any())):
        return None
    return np.bincount(2 * codes[codes >= 0] + y[codes >= 0], minlength=2 * len(levels)).reshape(-1, 2)
