"""Boosted trees with a random search, the paper's model for its three baselines."""

from typing import Any

import numpy as np
from scipy.stats import loguniform, randint, uniform
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import PredefinedSplit, RandomizedSearchCV
from threadpoolctl import threadpool_limits

from methylmark.evaluate.splits import assign_folds
from methylmark.evaluate.validation_split import validation_split

_SPACE = {
    "max_iter": randint(30, 200),
    "learning_rate": loguniform(0.03, 0.3),
    "max_depth": randint(2, 7),
    "min_samples_leaf": randint(2, 12),
    "max_features": uniform(0.1, 0.9),
}
_UNSEARCHED = {"max_iter": 30, "learning_rate": 0.2, "max_depth": 3, "min_samples_leaf": 4, "max_features": 0.5}


class BoostedTrees(ClassifierMixin, BaseEstimator):
    """The best of `trials` random settings, by log loss over three folds. With one trial there is no search.

    It sets aside the same validation patients as a `Network` does, so that both learn from the same samples.
    """

    def __init__(self, *, trials: int = 6, random_state: int = 0) -> None:
        self.trials = trials
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> "BoostedTrees":
        """Search and refit. `groups` names each sample's patient."""
        self.classes_, codes = np.unique(y, return_inverse=True)
        seed = self.random_state
        train, self.validation_ = validation_split(codes, groups, seed)
        self.model_ = HistGradientBoostingClassifier(
            max_bins=32, early_stopping=False, random_state=seed, **_UNSEARCHED
        )
        if self.trials > 1:
            patients = train if groups is None else np.asarray(groups)[train]
            folds = PredefinedSplit(assign_folds(codes[train], patients, 3, np.random.default_rng(seed)))
            self.model_ = RandomizedSearchCV(
                self.model_, _SPACE, n_iter=self.trials, scoring="neg_log_loss", cv=folds, random_state=seed
            )
        with threadpool_limits(1):  # folds run side by side
            self.model_.fit(np.asarray(X)[train], codes[train])
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each sample's probability of each of ``classes_``."""
        return self.model_.predict_proba(X)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class."""
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
