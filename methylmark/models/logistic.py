"""Logistic regression as a classifier that freezes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import expit

from methylmark.evaluate.splits import Split
from methylmark.models.tuned import TunedClassifier, logistic_step
from methylmark.panel.steps import Step
from methylmark.stats.logistic import fit_logistic


class Logistic(TunedClassifier):
    """Unpenalised logistic regression. Where the classes separate, Firth's penalty keeps it finite.

    ``fit_`` is the `LogisticFit`, per standard deviation of each feature.
    """

    def __init__(self, *, random_state: int = 0) -> None:
        self.random_state = random_state

    def _held_out_scores(
        self, X: np.ndarray, y: np.ndarray, splits: Sequence[Split], settings: Sequence[Any]
    ) -> list[np.ndarray]:
        weights = np.array([np.bincount(train, minlength=len(y)) for train, _ in splits])
        risks = expit(fit_logistic(X, y, weights=weights).logits(X))
        return [risk[None, test] for risk, (_, test) in zip(risks, splits, strict=True)]

    def _finish(self, X: np.ndarray, y: np.ndarray) -> list[Step]:
        self.fit_ = fit_logistic(X, y)
        return [logistic_step(self.fit_.coef, self.fit_.intercept)]
