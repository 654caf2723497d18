"""How well each predictor does alone."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from methylmark.evaluate.cohort import Cohort
from methylmark.evaluate.figures import figures_at, summarise_as_published, summarise_figures
from methylmark.evaluate.metrics import choose_threshold
from methylmark.evaluate.splits import Split


def univariate_table(
    features: pd.DataFrame, cohort: Cohort, splits: Sequence[Split], *, as_published: bool = False
) -> pd.DataFrame:
    """A row per column, best first: the held-out figures of a logistic model on it alone, among those who have it.

    Such a model ranks samples by their values, upwards if its training cases have the higher mean, so none is fitted.
    `as_published` takes each threshold from the test samples, and gives t intervals; both are optimistic.
    """
    rows = [_row(values, cohort, splits, as_published) for values in np.ascontiguousarray(features.to_numpy().T)]
    table = pd.DataFrame(rows, index=features.columns.rename("feature"))
    return table.sort_values("auc", ascending=False, kind="stable") if "auc" in table else table.assign(auc=np.nan)


def _row(values: np.ndarray, cohort: Cohort, splits: Sequence[Split], as_published: bool) -> dict[str, object]:
    known, y, by_split = ~np.isnan(values), cohort.y, []
    for train, test in splits:
        train, test = train[known[train]], test[known[test]]
        if all(0 < y[side].sum() < len(side) for side in (train, test)):
            scores, deciding = values * _direction(values[train], y[train]), test if as_published else train
            by_split.append(figures_at(y[test], scores[test], choose_threshold(y[deciding], scores[deciding])))
    row: dict[str, object] = {"n": int(known.sum())}
    if not by_split:
        return row
    row["higher_in"] = cohort.case if _direction(values[known], y[known]) > 0 else cohort.control
    if as_published:
        return row | summarise_as_published(np.array(by_split))
    measured = cohort if known.all() else cohort.take(known)
    return row | summarise_figures(np.array(by_split), measured.case_patients, measured.control_patients)


def _direction(values: np.ndarray, y: np.ndarray) -> float:
    return 1.0 if values @ (y - y.mean()) >= 0 else -1.0
