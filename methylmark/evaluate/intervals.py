"""Confidence intervals that count patients, and do not collapse at 100%."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Interval = tuple[float, float]

Z_95 = 1.959963984540054


def wilson_interval(proportion: float, n: float) -> Interval:
    """Wilson's 95% score interval for a proportion of `n`."""
    return _score_interval(proportion, lambda p: p * (1 - p) / n)


def auc_variance(auc: float, n_cases: Any, n_controls: Any) -> Any:
    """The Hanley-McNeil variance of an AUC, in Newcombe's symmetric form. The counts may be arrays."""
    others = (n_cases + n_controls) / 2 - 1
    return auc * (1 - auc) * (1 + others * ((1 - auc) / (2 - auc) + auc / (1 + auc))) / (n_cases * n_controls)


def newcombe_interval(auc: float, n_cases: int, n_controls: int) -> Interval:
    """Newcombe's 95% score interval: the AUCs whose own variance makes `auc` plausible."""
    return _score_interval(auc, lambda true: auc_variance(true, n_cases, n_controls))


def cross_validated_auc_interval(fold_aucs: Sequence[float] | np.ndarray, n_cases: int, n_controls: int) -> Interval:
    """A 95% interval for the AUC that the final model will have on new patients.

    Newcombe's interval allows for which patients were tested. Each arm is widened by the spread of the folds, to
    allow for which patients the model was trained on.
    """
    mean = float(np.mean(fold_aucs))
    spread = Z_95 * float(np.std(fold_aucs, ddof=1)) / math.sqrt(2) if len(fold_aucs) > 1 else 0.0
    low, high = newcombe_interval(mean, n_cases, n_controls)
    return max(mean - math.hypot(mean - low, spread), 0.0), min(mean + math.hypot(high - mean, spread), 1.0)


def _score_interval(estimate: float, variance: Callable[[float], float]) -> Interval:
    """The true values, within 0 to 1, from which `estimate` lies under 1.96 of their own standard errors."""

    def limit(outside: float) -> float:
        inside = estimate
        for _ in range(50):
            middle = (inside + outside) / 2
            if (estimate - middle) ** 2 <= Z_95**2 * variance(middle):
                inside = middle
            else:
                outside = middle
        return float(inside)

    return limit(0.0), limit(1.0)
