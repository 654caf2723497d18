"""Naive Bayes as a classifier that freezes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from methylmark.models.tuned import TunedClassifier
from methylmark.panel.steps import Step

_MOST_CENTERS = 100
_LEAST_WIDTH = 0.1  # standard deviations; a feature that is constant in one class would otherwise decide alone


class NaiveBayes(TunedClassifier):
    """Independent features, with whichever of the `densities` (``gaussian``, ``kernel``) does better held out."""

    def __init__(self, *, densities: Sequence[str] = ("gaussian", "kernel"), random_state: int = 0) -> None:
        self.densities = densities
        self.random_state = random_state

    def _settings(self, n_features: int) -> Sequence[Any]:
        return self.densities

    def _train(self, X: np.ndarray, y: np.ndarray, setting: Any) -> list[Step]:
        control, case = (_density(X[y == side], setting) for side in (0, 1))
        return [Step("bayes", {"prior": float(np.log(y.sum() / (y == 0).sum())), "case": case, "control": control})]


def _density(X: np.ndarray, kind: str) -> dict[str, np.ndarray]:
    centers, widths = X.mean(axis=0, keepdims=True), X.std(axis=0, ddof=int(len(X) > 1))
    if kind == "kernel":
        # Each column is sorted by itself, so that the panel holds no patient's row.
        count = min(len(X), _MOST_CENTERS)
        centers = np.sort(X, axis=0)[((np.arange(count) + 0.5) * len(X) / count).astype(int)]
        widths = 0.9 * widths * len(X) ** -0.2  # Silverman's rule
    return {"centers": centers, "widths": np.maximum(widths, _LEAST_WIDTH)}
