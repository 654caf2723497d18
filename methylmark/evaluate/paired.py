"""Whether two models differ in AUC on the same samples."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtr, stdtrit

from methylmark.evaluate.delong import placements
from methylmark.evaluate.evaluation import Evaluation
from methylmark.evaluate.intervals import Z_95, Interval
from methylmark.schema import InputError


class AucDifference(NamedTuple):
    """The first model's AUC less the second's, with a 95% interval and a two-sided p."""

    difference: float
    interval: Interval
    statistic: float
    p: float
    test: str


def delong_test(y: np.ndarray, first: np.ndarray, second: np.ndarray) -> AucDifference:
    """DeLong's paired test of two frozen models' scores, as pROC's ``roc.test``. Not for cross-validated scores."""
    if not len(y) == len(first) == len(second) or np.isnan(np.asarray([first, second], dtype=float)).any():
        raise InputError("A paired test needs both scores for every sample.")
    if min(np.count_nonzero(np.asarray(y) == 1), np.count_nonzero(np.asarray(y) != 1)) < 2:
        raise InputError("A paired test needs two cases and two controls, or more.")
    sides = [a - b for a, b in zip(placements(y, first), placements(y, second), strict=True)]
    difference, error = float(sides[0].mean()), float(np.sqrt(sum(side.var(ddof=1) / len(side) for side in sides)))
    z = _standardised(difference, error)
    return AucDifference(difference, _around(difference, Z_95 * error), z, float(2 * ndtr(-abs(z))), "DeLong")


def compare_aucs(first: Evaluation, second: Evaluation) -> AucDifference:
    """Compare two evaluations that were made on the same splits.

    One held-out set gets DeLong's test. Cross-validation gets Nadeau and Bengio's corrected t test of the folds'
    differences, which allows for the folds' sharing most of their training samples.
    """
    a, b = first.predictions, second.predictions
    if not all(np.array_equal(a[name], b[name]) for name in ("sample", "fold", "is_case")):
        raise InputError("A paired comparison needs both models tested on the same samples, in the same splits.")
    if len(first.folds) == 1:
        return delong_test(a["is_case"].to_numpy(), a["score"].to_numpy(), b["score"].to_numpy())
    differences = first.folds["auc"].to_numpy() - second.folds["auc"].to_numpy()
    n, tested = len(differences), len(a) / len(differences)
    difference = float(differences.mean())
    error = float(np.sqrt((1 / n + tested / (len(first.cohort) - tested)) * differences.var(ddof=1)))
    t, arm = _standardised(difference, error), float(stdtrit(n - 1, 0.975)) * error
    return AucDifference(difference, _around(difference, arm), t, float(2 * stdtr(n - 1, -abs(t))), "corrected t")


def _standardised(difference: float, error: float) -> float:
    if error > 1e-12:
        return difference / error
    return 0.0 if abs(difference) < 1e-12 else float("nan")


def _around(difference: float, arm: float) -> Interval:
    return max(difference - arm, -1.0), min(difference + arm, 1.0)
