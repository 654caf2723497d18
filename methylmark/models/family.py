"""One family of features: a rank-sum filter, then the LASSO, then a tuned support vector machine."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn import config_context
from sklearn.svm import SVC

from methylmark.evaluate.evaluation import Fold
from methylmark.evaluate.metrics import auc
from methylmark.evaluate.splits import Split
from methylmark.models.svm import RadialSvm
from methylmark.models.tuned import inner_splits, standardising_steps
from methylmark.panel.steps import Step, score
from methylmark.stats.elastic_net import Design, Solver, deviance
from methylmark.stats.two_groups import rank_sum

_FEWEST_FILTERED = 10  # the best so many go on to the LASSO even if they miss the p-value
_LAMBDAS, _STRETCH, _TOLERANCE = np.geomspace(0.9, 0.005, 24), 4, 1e-5  # as shares of the one that selects nothing
_LINEAR_COSTS = (0.01, 0.1, 1.0)


class FamilyModel(RadialSvm):
    """The filter and the LASSO are repeated in each tuning fold, so ``held_out_`` is fit to train a stack on.

    After ``fit``, ``columns_`` are the features that the machine takes, and ``setting_`` its kernel, C and gamma.

    Parameters
    ----------
    max_p
        The rank-sum filter.
    min_observed
        A feature must be measured in this share of the training samples.
    costs, gammas
        The radial machines to try beside the linear ones. Gammas are multiples of 1 / the number of features.
    """

    def __init__(
        self,
        *,
        max_p: float = 0.01,
        min_observed: float = 0.9,
        costs: Sequence[float] = (1.0, 4.0, 16.0),
        gammas: Sequence[float] = (0.25, 1.0),
        random_state: int = 0,
    ) -> None:
        super().__init__(costs=costs, gammas=gammas, random_state=random_state)
        self.max_p = max_p
        self.min_observed = min_observed

    def fit(self, X: Any, y: Any, groups: Any = None, splits: Sequence[Split] | None = None) -> Self:
        """Tune in five folds that keep `groups` whole, or in your own `splits`, then train on all the samples."""
        X, y = self._training_data(X, y)
        splits = inner_splits(y, groups, random_state=self.random_state) if splits is None else splits
        paths = [_LassoPath(X[train], y[train], self.max_p, self.min_observed) for train, _ in splits]
        stop, settings, margins = _best_lambda(paths, X, y, splits), self._machines(), []
        for path, (train, test) in zip(paths, splits, strict=True):
            columns = path.selected(stop)
            values = score(standardising_steps(X[np.ix_(train, columns)]), X[:, columns])
            margins.append(np.array([self._scores(values[train], y[train], values[test], s) for s in settings]))
        aucs = np.mean([auc(y[test], rows) for (_, test), rows in zip(splits, margins, strict=True)], axis=0)
        best = int(np.argmax(aucs.round(12)))
        self.setting_ = settings[best]
        self.held_out_ = [Fold(test, rows[best], np.nan) for (_, test), rows in zip(splits, margins, strict=True)]
        self.columns_ = _LassoPath(X, y, self.max_p, self.min_observed).selected(stop)
        preparation = standardising_steps(X[:, self.columns_])
        machine = self._finish(score(preparation, X[:, self.columns_]), y)
        self.steps_ = [Step("columns", {"indices": self.columns_}), *preparation, *machine]
        return self

    def _machines(self) -> list[dict[str, Any]]:
        linear = [{"kernel": "linear", "C": cost} for cost in _LINEAR_COSTS]
        return linear + [{"kernel": "rbf", **setting} for setting in self._settings(n_features=1)]

    def _train(self, X: np.ndarray, y: np.ndarray, setting: Any) -> list[Step]:
        if setting["kernel"] == "rbf":
            return super()._train(X, y, setting | {"gamma": setting["gamma"] / X.shape[1]})
        with config_context(assume_finite=True, skip_parameter_validation=True):
            machine = SVC(**setting, random_state=0).fit(X, y)
        return [Step("linear", {"weights": machine.coef_[0], "intercept": float(machine.intercept_[0])})]


class _LassoPath:
    """The filtered features of one training set, and their LASSO models as far as they have been asked for."""

    def __init__(self, X: np.ndarray, y: np.ndarray, max_p: float, min_observed: float) -> None:
        usable = 1 - np.isnan(X).mean(axis=0) >= min_observed - 1e-9
        p = np.where(usable, np.nan_to_num(rank_sum(X, y).p, nan=2), 2)
        self.columns = np.argsort(p, kind="stable")[: max((p <= max_p).sum(), min((p < 2).sum(), _FEWEST_FILTERED), 1)]
        self._preparation = standardising_steps(X[:, self.columns])
        solver = Solver(Design(score(self._preparation, X[:, self.columns]), y))
        self._walk = solver.walk(1.0, solver.lambda_max(1.0) * _LAMBDAS, tol=_TOLERANCE)
        self._coefs: list[np.ndarray] = []

    def next_logits(self, X: np.ndarray) -> np.ndarray:
        """Solve a few more lambdas, and return their log odds for some rows."""
        stretch = self._walk(_STRETCH)
        self._coefs.extend(stretch.coefs)
        return stretch.logits(score(self._preparation, X[:, self.columns]))

    def selected(self, stop: int) -> np.ndarray:
        """The features in the model at one lambda; the best ranked, if there are none."""
        if stop >= len(self._coefs):
            self._coefs.extend(self._walk(stop + 1 - len(self._coefs)).coefs)
        chosen = self.columns[self._coefs[stop] != 0]
        return np.sort(chosen) if len(chosen) else self.columns[:1]


def _best_lambda(paths: list[_LassoPath], X: np.ndarray, y: np.ndarray, splits: Sequence[Split]) -> int:
    """Small lambdas cost the most, so the paths end once a whole stretch has not lowered the held-out deviance."""
    losses: list[float] = []
    while len(losses) < len(_LAMBDAS) and (not losses or np.argmin(losses) >= len(losses) - _STRETCH):
        tests = [(path.next_logits(X[test]), y[test]) for path, (_, test) in zip(paths, splits, strict=True)]
        losses.extend(
            np.sum([len(seen) * deviance(seen, logits, np.ones(len(seen))) for logits, seen in tests], axis=0)
        )
    return int(np.argmin(losses))
