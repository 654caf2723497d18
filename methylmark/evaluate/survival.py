"""Kaplan-Meier curves, the log-rank test, and outcomes at a fixed time when some patients were lost before it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtri

from methylmark.evaluate.metrics import share_below
from methylmark.schema import InputError, find_name

_Z = float(ndtri(0.975))
_MOST_GROUPS = 100


@dataclass(frozen=True)
class SurvivalCurve:
    """`table` has a row per distinct time: ``at_risk``, ``events``, ``censored``, ``survival``, Greenwood's ``se``,
    and the 95% band from ``low`` to ``high``."""

    table: pd.DataFrame

    def at(self, times: Any) -> pd.DataFrame:
        """The survival, its band and the number still at risk, at any times."""
        times, known = np.atleast_1d(times), self.table.index.to_numpy()
        start = {"survival": 1.0, "se": 0.0, "low": 1.0, "high": 1.0}
        values = {
            name: np.r_[first, self.table[name]][known.searchsorted(times, "right")] for name, first in start.items()
        }
        at_risk = np.r_[self.table["at_risk"], 0][known.searchsorted(times)]
        return pd.DataFrame(values | {"at_risk": at_risk}, index=pd.Index(times, name="time"))

    def summary(self) -> dict[str, float]:
        """``n``, ``events``, and the ``median`` time with its interval; NaN where a curve never falls to a half."""
        medians = {"median": "survival", "median_low": "low", "median_high": "high"}
        counts = {"n": int(self.table["at_risk"].iloc[0]), "events": int(self.table["events"].sum())}
        return counts | {name: self._halfway(column) for name, column in medians.items()}

    def _halfway(self, column: str) -> float:
        """A curve that rests at exactly a half gives the middle of that stretch, as R does."""
        reached, passed = (self.table.index[self.table[column] <= 0.5 + margin] for margin in (1e-9, -1e-9))
        if not len(reached):
            return np.nan
        return float(reached[0] + (passed[0] if len(passed) else reached[0])) / 2


class LogRank(NamedTuple):
    """The test that groups survive alike."""

    chi_square: float
    p: float


def kaplan_meier(time: Any, event: Any, *, band: str = "log") -> SurvivalCurve:
    """The survival curve. `event` is 1 where the time ended in the event, and 0 where it was censored.

    The `band` is on the ``log`` scale, as R's default is, or the ``log-log`` scale.
    """
    time, event = checked_outcome(time, event)
    times, codes = np.unique(time, return_inverse=True)
    at_risk, events, leaving = _risk_sets(codes, event, len(times))
    survival = np.cumprod(1 - events / at_risk)
    with np.errstate(divide="ignore", invalid="ignore"):
        spread = np.where(survival > 0, np.sqrt(np.cumsum(events / (at_risk * (at_risk - events)))), np.nan)
        if find_name(band, ("log", "log-log"), what="kind of band") == "log":
            low, high = (np.minimum(survival * np.exp(side * _Z * spread), 1) for side in (-1, 1))
        else:
            low, high = (survival ** np.exp(side * _Z * spread / np.log(survival)) for side in (-1, 1))
    counts = {"at_risk": at_risk, "events": events, "censored": leaving - events}
    curve = {"survival": survival, "se": survival * spread, "low": low, "high": high}
    return SurvivalCurve(pd.DataFrame(counts | curve, index=pd.Index(times, name="time")))


def log_rank(time: Any, event: Any, groups: Any) -> LogRank:
    """Compare two or more groups. With one group, or no event, the result is NaN."""
    time, event = checked_outcome(time, event)
    members, names = pd.factorize(np.asarray(groups))
    if len(members) != len(time) or (members < 0).any() or len(names) > _MOST_GROUPS:
        raise InputError(f"The log-rank test needs a group for each patient, and at most {_MOST_GROUPS} groups.")
    times, codes = np.unique(time, return_inverse=True)
    sets = [_risk_sets(codes[members == k], event[members == k], len(times))[:2] for k in range(len(names))]
    at_risk, events = np.array(sets, dtype=float).transpose(1, 0, 2)
    everyone, died = at_risk.sum(axis=0), events.sum(axis=0)
    shares, weight = at_risk / everyone, died * (everyone - died) / np.maximum(everyone - 1, 1)
    excess = (events - shares * died).sum(axis=1)[1:]
    covariance = (np.diag(shares @ weight) - (shares * weight) @ shares.T)[1:, 1:]
    if not covariance.any():
        return LogRank(np.nan, np.nan)
    statistic = float(excess @ np.linalg.pinv(covariance) @ excess)
    return LogRank(statistic, float(chdtrc(np.linalg.matrix_rank(covariance), statistic)))


def status_at(time: Any, event: Any, horizon: float) -> np.ndarray:
    """1 for an event by `horizon`, 0 for none until then, and NaN for a patient who was censored earlier."""
    time, event = checked_outcome(time, event)
    return np.where(event & (time <= horizon), 1.0, np.where(time >= horizon, 0.0, np.nan))


def censoring_weights(time: Any, event: Any, horizon: float) -> np.ndarray:
    """Weights by which the patients whose status at `horizon` is known stand in for those censored earlier, who get 0.

    Each is the inverse of the chance of being followed that long. Weighted, the share with an event is Kaplan-Meier's.
    """
    time, event = checked_outcome(time, event)
    times, codes = np.unique(time, return_inverse=True)
    at_risk, events, leaving = _risk_sets(codes, event, len(times))
    followed = np.r_[1, np.cumprod(1 - (leaving - events) / np.maximum(at_risk - events, 1))]
    chance = followed[times.searchsorted(np.minimum(time, horizon))]
    return np.where(np.isnan(status_at(time, event, horizon)), 0, 1 / chance)


def weighted_auc(status: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
    """The AUC at a horizon, with `censoring_weights`. Those without an event all weigh the same."""
    return float(
        np.average(share_below(scores[status == 1], np.sort(scores[status == 0])), weights=weights[status == 1])
    )


def checked_outcome(time: Any, event: Any) -> tuple[np.ndarray, np.ndarray]:
    """The times as numbers, and the events as booleans."""
    time, event = np.asarray(time, dtype=float), np.asarray(event)
    if time.ndim != 1 or not len(time) or time.shape != event.shape or not np.isin(event, (0, 1)).all():
        raise InputError("Survival needs a time for each patient, and an event of 1 (it happened) or 0 (censored).")
    if not (np.isfinite(time) & (time >= 0)).all():
        raise InputError("Survival times must be 0 or more, and none missing.")
    return time, event.astype(bool)


def _risk_sets(codes: np.ndarray, event: np.ndarray, n_times: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """At each time: how many are at risk, have the event, and leave for any reason."""
    leaving = np.bincount(codes, minlength=n_times)
    return leaving[::-1].cumsum()[::-1], np.bincount(codes[event], minlength=n_times), leaving
