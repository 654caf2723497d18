"""A random forest whose number of candidate features is tuned."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from methylmark.models.tuned import TunedClassifier
from methylmark.panel.steps import Step
from methylmark.select.forest import ForestSettings, forest_scores, grow_forest


class TunedForest(TunedClassifier):
    """A probability forest, with the square root, half or all of the features as candidates at each node.

    The forests that compare those three have `tuning_trees`.
    """

    def __init__(
        self, *, n_trees: int = 500, tuning_trees: int = 150, min_node_size: int = 5, random_state: int = 0
    ) -> None:
        self.n_trees = n_trees
        self.tuning_trees = tuning_trees
        self.min_node_size = min_node_size
        self.random_state = random_state

    def _settings(self, n_features: int) -> Sequence[Any]:
        return [{"mtry": mtry} for mtry in sorted({math.isqrt(n_features), math.ceil(n_features / 2), n_features})]

    def _scores(self, X: np.ndarray, y: np.ndarray, test: np.ndarray, setting: Any) -> np.ndarray:
        settings = ForestSettings(self.tuning_trees, self.min_node_size, **setting)
        return forest_scores(X, y, test, settings, seed=self.random_state)[0]

    def _train(self, X: np.ndarray, y: np.ndarray, setting: Any) -> list[Step]:
        return [grow_forest(X, y, ForestSettings(self.n_trees, self.min_node_size, **setting), seed=self.random_state)]
