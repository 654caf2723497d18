"""What a table's training rows teach before any label is used: which columns vary, their scale, and their gaps."""

import numpy as np

from methylmark.panel.steps import Step, score
from methylmark.select.forest import ForestSettings, grow_forest
from methylmark.select.sizes import column_medians

_COMMONEST_RATIO, _DISTINCT_SHARE = 95 / 5, 0.1  # caret's definition of near-zero variance
_SKEWED, _FEWEST_DISTINCT = 1.0, 8
_BINS, _HELPERS = 5, 8
_IMPUTING = ForestSettings(n_trees=20, min_node_size=5)


def near_zero_variance(X: np.ndarray) -> np.ndarray:
    """Which columns are constant, or have few distinct values of which one is over 19 times as common as the next."""
    counts = np.sort(_tie_counts(X), axis=1)
    distinct, lopsided = (counts > 0).sum(axis=1), counts[:, -1] > _COMMONEST_RATIO * counts[:, -2]
    return (distinct < 2) | (lopsided & (distinct <= _DISTINCT_SHARE * len(X)))


def preparing_steps(X: np.ndarray, log_floors: np.ndarray, *, seed: int = 0) -> list[Step]:
    """Steps that take logarithms, then fill gaps by random forests."""
    log = log_step(X, log_floors)
    return [log, imputing_step(score([log], X), seed=seed)]


def log_step(X: np.ndarray, log_floors: np.ndarray) -> Step:
    """The step that logs some columns.

    A column's floor is its least value on the log scale. With 0 it is never logged, and with NaN only if skewed.
    """
    floors = np.array(log_floors, dtype=float)
    floors[np.isnan(floors)] = _floors_of_skewed(X[:, np.isnan(floors)])
    return Step("log", {"floors": floors})


def imputing_step(X: np.ndarray, *, seed: int = 0) -> Step:
    """A forest for each column that has gaps, on the columns most correlated with it. Other columns get medians."""
    medians, missing = column_medians(X), np.isnan(X)
    rough = np.where(missing, medians, X)
    centered = rough - rough.mean(axis=0)
    unit = centered / np.maximum(np.linalg.norm(centered, axis=0), 1e-300)
    models = {}
    for column in np.flatnonzero(missing.any(axis=0) & (np.ptp(rough, axis=0) > 0) & (X.shape[1] > 1)):
        closest = np.argsort(-np.abs(unit[:, column] @ unit), kind="stable")
        helpers, known = closest[closest != column][:_HELPERS], ~missing[:, column]
        forest = _regression_forest(rough[np.ix_(known, helpers)], X[known, column], seed)
        models[column] = Step("chain", children=[Step("columns", {"indices": helpers}), *forest])
    return Step("predict_missing", {"values": medians, "columns": np.array(list(models), int)}, list(models.values()))


def _regression_forest(X: np.ndarray, target: np.ndarray, seed: int) -> list[Step]:
    """Regression on the two-class kernel: the lowest bin's mean, plus each rise times the chance of passing it."""
    distinct = np.unique(target)
    cuts = distinct if len(distinct) <= _BINS else np.quantile(target, np.arange(1, _BINS) / _BINS, method="lower")
    bins = np.unique(cuts.searchsorted(target), return_inverse=True)[1]
    if not bins.any():
        bins = (target == distinct[-1]).astype(int)
    means = np.bincount(bins, target) / np.bincount(bins)
    forests = [grow_forest(X, bins > cut, _IMPUTING, seed=(seed, cut)) for cut in range(len(means) - 1)]
    return [Step("stack", children=forests), Step("linear", {"weights": np.diff(means), "intercept": float(means[0])})]


def _floors_of_skewed(X: np.ndarray) -> np.ndarray:
    """Half the least positive value, for amounts that a logarithm makes less skewed; 0 for other columns."""
    floors = np.where(X > 0, X, np.inf).min(axis=0) / 2
    amounts = ~(X < 0).any(axis=0) & ((_tie_counts(X) > 0).sum(axis=1) >= _FEWEST_DISTINCT)
    values = X[:, amounts]
    before, after = _skewness(values), _skewness(np.log(np.maximum(values, floors[amounts])))
    amounts[amounts] = (before > _SKEWED) & (np.abs(after) < before)
    return np.where(amounts, floors, 0.0)


def _skewness(X: np.ndarray) -> np.ndarray:
    centered = X - np.nanmean(X, axis=0)
    squares = centered * centered
    return np.nanmean(squares * centered, axis=0) / np.maximum(np.nanmean(squares, axis=0) ** 1.5, 1e-300)


def _tie_counts(X: np.ndarray) -> np.ndarray:
    """For each column, how often each of its distinct values occurs, padded with zeros."""
    ordered = np.sort(X.T, axis=1)
    runs = (np.diff(ordered, axis=1, prepend=-np.inf) != 0).cumsum(axis=1)
    slots = runs + (len(X) + 1) * np.arange(len(ordered))[:, None]
    return np.bincount(slots[~np.isnan(ordered)], minlength=len(ordered) * (len(X) + 1)).reshape(-1, len(X) + 1)
