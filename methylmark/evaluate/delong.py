"""DeLong's variance of the AUC. It holds for a frozen model on new samples, not for cross-validated scores."""

import numpy as np

from methylmark.evaluate.intervals import Z_95, Interval
from methylmark.evaluate.metrics import share_below


def placements(y: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each case the share of controls below it, and for each control the share of cases above it."""
    is_case, scores = np.asarray(y) == 1, np.asarray(scores, dtype=float)
    cases, controls = scores[is_case], scores[~is_case]
    return share_below(cases, np.sort(controls)), 1 - share_below(controls, np.sort(cases))


def delong_interval(y: np.ndarray, scores: np.ndarray) -> Interval:
    """DeLong's 95% interval, as pROC's ``ci.auc``. It has no width at an AUC of 1."""
    sides = placements(y, scores)
    auc = float(sides[0].mean())
    arm = Z_95 * float(np.sqrt(sum(side.var(ddof=1) / len(side) for side in sides)))
    return max(auc - arm, 0.0), min(auc + arm, 1.0)
