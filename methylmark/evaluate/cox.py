"""Cox's proportional-hazards regression, with the test of that assumption and Harrell's concordance."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtr, ndtri

from methylmark.evaluate.metrics import share_below
from methylmark.evaluate.survival import checked_outcome, kaplan_meier
from methylmark.schema import InputError, find_name, some_of

MAX_TERMS = 200

_MAX_STEPS, _EVENTS_AT_ONCE = 20, 512


@dataclass(frozen=True)
class CoxFit:
    """`table` has a row per term: ``coefficient``, ``se``, ``hazard_ratio`` with its 95% interval, Wald's ``p``, and
    ``ph_p``, which is small where the term's effect changes with time."""

    table: pd.DataFrame
    n: int
    events: int
    log_likelihood: float
    concordance: float
    ph_p: float  # of all the terms together
    converged: bool  # false where a coefficient runs off to infinity, as when one group has no event


def fit_cox(time: Any, event: Any, covariates: pd.DataFrame, *, ties: str = "efron") -> CoxFit:
    """Fit a model on the patients who have every covariate. `ties` is ``efron`` or ``breslow``.

    A text column gives a term for each value but the first in order.
    """
    time, event = checked_outcome(time, event)
    complete = covariates.notna().all(axis=1).to_numpy()
    terms, time, event = _terms(covariates[complete]), time[complete], event[complete]
    if not event.any():
        raise InputError("A Cox model needs events among the patients who have every covariate.")
    spread = terms.std(ddof=0).to_numpy()
    X = (terms.to_numpy() - terms.to_numpy().mean(axis=0)) / np.where(spread > 0, spread, 1)
    if np.linalg.matrix_rank(X) < X.shape[1]:
        raise InputError(
            f"Among {some_of(terms.columns)}, a covariate is constant or follows from the others. Drop it."
        )
    likelihood = _PartialLikelihood(time, event, X, find_name(ties, ("efron", "breslow"), what="way with ties"))
    beta, converged = likelihood.maximise()
    se = np.sqrt(np.abs(np.diag(np.linalg.pinv(likelihood.derivatives(beta)[1], rcond=0)))) / spread
    coef, reach, ph = beta / spread, ndtri(0.975) * se, likelihood.hazards_test(beta)
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        ratios = {
            f"hazard_ratio{end}": np.exp(coef + side * reach) for end, side in (("", 0), ("_low", -1), ("_high", 1))
        }
        columns = {"coefficient": coef, "se": se, **ratios, "p": 2 * ndtr(-np.abs(coef / se)), "ph_p": ph[:-1]}
    table = pd.DataFrame(columns, index=pd.Index(terms.columns, name="term"))
    fit = likelihood.value(beta), concordance(time, event, X @ beta), ph[-1]
    return CoxFit(table, len(time), int(event.sum()), *fit, converged)


def concordance(time: Any, event: Any, risk: Any) -> float:
    """Harrell's C: of the pairs whose order is known, the share that `risk` orders rightly, with ties as halves."""
    time, event = checked_outcome(time, event)
    place = 2 * np.unique(time, return_inverse=True)[1] + ~event  # one censored at an event's time outlived it
    order = np.argsort(place, kind="stable")
    place, risk, cases = place[order], np.asarray(risk, dtype=float)[order], np.flatnonzero(event[order])
    right = pairs = 0.0
    for block in np.split(cases, range(_EVENTS_AT_ONCE, len(cases), _EVENTS_AT_ONCE)) if len(cases) else ():
        near, far = place.searchsorted(place[block[[0, -1]]], "right")
        later = place[near:far] > place[block, None]
        right += (later * (np.sign(risk[block, None] - risk[near:far]) + 1)).sum() / 2
        pairs += later.sum() + len(block) * (len(risk) - far)
        if far < len(risk):
            right += share_below(risk[block], np.sort(risk[far:])).sum() * (len(risk) - far)
    return float(right / pairs) if pairs else np.nan


def _terms(covariates: pd.DataFrame) -> pd.DataFrame:
    texts = covariates.select_dtypes(exclude=["number", "bool"])
    if covariates.shape[1] + texts.nunique().sum() > MAX_TERMS or not covariates.shape[1]:
        raise InputError(f"A Cox model takes from 1 to {MAX_TERMS} terms, and each value of a text column is one.")
    used = {name: texts[name].astype("category").cat.remove_unused_categories() for name in texts}
    terms = pd.get_dummies(covariates.assign(**used), prefix_sep=": ", drop_first=True).astype(float)
    if not terms.shape[1] or not np.isfinite(terms.to_numpy()).all():
        raise InputError("A Cox model needs covariates that are finite, and that vary.")
    return terms


class _PartialLikelihood:
    """Rows are in order of time, so that a risk set's sums are cumulative sums from the end."""

    def __init__(self, time: np.ndarray, event: np.ndarray, X: np.ndarray, ties: str) -> None:
        order = np.argsort(time, kind="stable")
        self.time, self.event, self.X = time[order], event[order], X[order]
        self.cases = np.flatnonzero(self.event)
        self.first_at_risk = self.time.searchsorted(self.time[self.cases])
        _, self.tie_starts, self.tie, sizes = np.unique(
            self.time[self.cases], return_index=True, return_inverse=True, return_counts=True
        )
        # Efron takes tied events in turn, each with this share of them all already gone.
        self.gone = (np.arange(len(self.cases)) - self.tie_starts[self.tie]) / sizes[self.tie] * (ties == "efron")

    def value(self, beta: np.ndarray) -> float:
        risk = self._risk(beta)
        with np.errstate(divide="ignore", invalid="ignore"):
            return float(np.log(risk[self.cases] / self._at_risk(risk[:, None])[:, 0]).sum())

    def derivatives(self, beta: np.ndarray, weights: np.ndarray | float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """The score and the information, with each event's part multiplied by its weight."""
        risk = self._risk(beta)
        totals = self._at_risk(risk[:, None])[:, 0]
        means, steps = self._at_risk(risk[:, None] * self.X) / totals[:, None], weights / totals
        hazard = np.bincount(self.first_at_risk, steps, len(risk)).cumsum()
        hazard[self.cases] -= np.add.reduceat(steps * self.gone, self.tie_starts)[self.tie]
        information = (self.X.T * risk * hazard) @ self.X - (means.T * weights) @ means
        return ((self.X[self.cases] - means).T * weights).sum(axis=1), information

    def maximise(self) -> tuple[np.ndarray, bool]:
        beta = np.zeros(self.X.shape[1])
        for _ in range(_MAX_STEPS):
            score, information = self.derivatives(beta)
            step, before = np.linalg.pinv(information) @ score, self.value(beta)
            settled = np.abs(step).max() < 1e-7
            while not self.value(beta + step) >= before - 1e-9:
                step /= 2
            beta += step
            if settled:
                return beta, bool(np.linalg.eigvalsh(information)[0] > 1e-7)
        return beta, False

    def hazards_test(self, beta: np.ndarray) -> np.ndarray:
        """The p of each term, then of all: a score test for an effect that drifts with Kaplan-Meier's time."""
        curve = kaplan_meier(self.time, self.event).table["survival"]
        clock = 1 - np.r_[1, curve][curve.index.searchsorted(self.time[self.cases])]
        clock -= clock.mean()
        (_, plain), (score, mixed), (_, drifting) = (self.derivatives(beta, clock**power) for power in range(3))
        variance = drifting - mixed @ np.linalg.pinv(plain) @ mixed
        with np.errstate(divide="ignore", invalid="ignore"):
            each = chdtrc(1, score**2 / np.diag(variance))
        return np.r_[each, chdtrc(len(beta), score @ np.linalg.pinv(variance) @ score)]

    def _risk(self, beta: np.ndarray) -> np.ndarray:
        linear = self.X @ beta
        return np.exp(linear - linear.max())

    def _at_risk(self, values: np.ndarray) -> np.ndarray:
        """For each event, the column sums over those at risk."""
        tied = np.add.reduceat(values[self.cases], self.tie_starts)[self.tie]
        return values[::-1].cumsum(axis=0)[::-1][self.first_at_risk] - self.gone[:, None] * tied
