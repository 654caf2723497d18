"""A class-weighted elastic net for a whole population, whose risks are set back to the true prevalence."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import brentq
from scipy.special import expit

from methylmark.evaluate.splits import assign_folds
from methylmark.panel.steps import Step
from methylmark.stats.elastic_net import elastic_net_path, tune_elastic_net
from methylmark.stats.logistic import fit_logistic

_N_LAMBDAS = 16


@dataclass(frozen=True)
class Profiles:
    """Patients x features, with equal rows stored once. Most patients have few risk codes, so most rows repeat."""

    X: sparse.csr_array  # the distinct rows
    of_patient: np.ndarray

    @classmethod
    def from_rows(cls, X: sparse.sparray) -> "Profiles":
        """Find the distinct rows of a matrix of whole numbers."""
        rows = sparse.csr_array(X)
        # Sums of random 64-bit keys wrap around exactly, so equal rows get equal sums and others almost surely do not.
        keys = np.random.default_rng(0).integers(0, 2**64, X.shape[1], dtype=np.uint64)
        sums = rows.astype(np.int64).astype(np.uint64) @ keys
        _, first, of_patient = np.unique(sums, return_index=True, return_inverse=True)
        return cls(rows[first], of_patient)

    def grouped(self, group: np.ndarray) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
        """A row for each profile within each group of patients: its features, its group and its number of patients."""
        n_groups = group.max() + 1
        counts = np.bincount(self.of_patient * n_groups + group)
        cells = np.flatnonzero(counts)
        return self.X[cells // n_groups], cells % n_groups, counts[cells].astype(float)

    def logits(self, coef: np.ndarray) -> np.ndarray:
        """Each patient's weighted sum."""
        return (self.X @ coef)[self.of_patient]


@dataclass(frozen=True)
class PopulationRisk:
    """A fitted model, and what it was fitted on."""

    profiles: Profiles
    y: np.ndarray
    l1_ratio: float
    lambdas: np.ndarray  # down to the chosen one
    case_weight: float  # how many of the population's cases each one here stands for, relative to the controls

    @cached_property
    def coef(self) -> np.ndarray:
        """The log odds ratio for a unit of each feature."""
        return self.refit(self.y)

    @cached_property
    def intercept(self) -> float:
        """The one at which the mean risk is the prevalence. The balanced fit's own assumes that half are cases."""
        X, y, counts = self.profiles.grouped(self.y)
        logits, weights = X @ self.coef, counts * np.where(y, self.case_weight, 1)
        return brentq(lambda at: weights @ (expit(logits + at) - y), -logits.max() - 40, -logits.min() + 40)

    @cached_property
    def step(self) -> Step:
        """The frozen model."""
        return Step("linear", {"weights": self.coef, "intercept": self.intercept, "link": "logistic"})

    def refit(self, y: np.ndarray) -> np.ndarray:
        """The coefficients for other labels, at the same penalty."""
        X, labels, counts = self.profiles.grouped(y)
        weights = _balanced(labels, counts)
        return elastic_net_path(X, labels, alpha=self.l1_ratio, lambdas=self.lambdas[-1:], weights=weights).coefs[-1]

    def odds_ratios(self, names: Sequence[str]) -> pd.DataFrame:
        """Each feature's odds ratio adjusted for the rest, from a fit with no penalty or weights, so that p holds."""
        X, y, counts = self.profiles.grouped(self.y)
        carriers = {side: (X != 0).T @ (counts * (y == label)) for side, label in (("cases", 1), ("controls", 0))}
        table = fit_logistic(X, y, weights=counts).odds_ratios(names)
        return table.assign(model_weight=self.coef, **{side: n.astype(int) for side, n in carriers.items()})


def fit_population_risk(
    X: sparse.sparray,
    y: np.ndarray,
    *,
    l1_ratios: Sequence[float],
    n_folds: int = 5,
    case_weight: float = 1.0,
    random_state: int = 0,
    n_jobs: int | None = 1,
) -> PopulationRisk:
    """Choose the penalty with the least class-balanced deviance in stratified folds. `X` holds whole numbers."""
    profiles = Profiles.from_rows(X)
    folds = assign_folds(y, np.arange(len(y)), n_folds, np.random.default_rng(random_state))
    rows, group, counts = profiles.grouped(2 * folds + y)
    labels = group % 2
    splits = [(np.flatnonzero(group // 2 != k), np.flatnonzero(group // 2 == k)) for k in range(n_folds)]
    weights = _balanced(labels, counts)
    tuning = tune_elastic_net(
        rows, labels, splits, alphas=l1_ratios, weights=weights, n_lambdas=_N_LAMBDAS, patience=4, n_jobs=n_jobs
    )
    return PopulationRisk(profiles, y, tuning.alpha, tuning.lambdas[: tuning.best + 1], case_weight)


def _balanced(y: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return counts / np.bincount(y, weights=counts)[y]
