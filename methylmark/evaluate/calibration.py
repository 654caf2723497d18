"""Whether predicted risks come true."""

import numpy as np
import pandas as pd
from scipy.special import logit

from methylmark.evaluate.intervals import wilson_interval
from methylmark.evaluate.screening import with_interval
from methylmark.schema import InputError
from methylmark.stats.logistic import fit_logistic

_LEAST_RISK = 1e-6  # a forest's votes can be unanimous


def calibration_table(
    y: np.ndarray, risks: np.ndarray, *, n_bins: int | None = None, patients: np.ndarray | None = None
) -> pd.DataFrame:
    """A row per bin of risk: ``n``, the mean ``predicted`` risk, and the ``observed`` share of cases with its interval.

    Bins hold about equally many samples; by default there is one per 15 patients, from 2 to 10. With `patients`,
    ``n`` and the interval count each patient once, however often cross-validation scored them.
    """
    y, risks = _checked(y, risks)
    _, codes, repeats = np.unique(
        np.arange(len(y)) if patients is None else pd.factorize(np.asarray(patients))[0],
        return_inverse=True,
        return_counts=True,
    )
    n_bins = n_bins or min(max(len(repeats) // 15, 2), 10)
    edges = np.quantile(risks, np.linspace(0, 1, n_bins + 1)[1:-1])
    scored = pd.DataFrame({"y": y, "risk": risks, "weight": 1 / repeats[codes]})
    rows = [
        {"n": (n := max(round(members["weight"].sum()), 1)), "predicted": members["risk"].mean()}
        | with_interval("observed", members["y"].mean(), wilson_interval(members["y"].mean(), n))
        for _, members in scored.groupby(edges.searchsorted(risks))
    ]
    return pd.DataFrame(rows)


def calibration_summary(y: np.ndarray, risks: np.ndarray) -> dict[str, float]:
    """The ``brier`` score, and the ``intercept`` and ``slope`` of the outcome's log odds on the predicted ones.

    Risks that come true have intercept 0 and slope 1. A slope below 1 means that they are too extreme.
    """
    y, risks = _checked(y, risks)
    fit = fit_logistic(logit(np.clip(risks, _LEAST_RISK, 1 - _LEAST_RISK))[:, None], y)
    return {"brier": float(np.mean((risks - y) ** 2)), "intercept": float(fit.intercept), "slope": float(fit.coef[0])}


def _checked(y: np.ndarray, risks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    y, risks = (np.asarray(y) == 1).astype(float), np.asarray(risks, dtype=float)
    if not len(y) or y.shape != risks.shape or not ((risks >= 0) & (risks <= 1)).all():
        raise InputError("Calibration needs a risk from 0 to 1 for every sample.")
    return y, risks
