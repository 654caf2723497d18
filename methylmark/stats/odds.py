"""Odds ratios of two-by-two tables, many at once."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtri

_LARGEST_LOG = 700  # beyond it, exp overflows


def odds_ratio_table(log_odds: np.ndarray, se: np.ndarray) -> pd.DataFrame:
    """``odds_ratio`` and its 95% Wald interval, ``odds_ratio_low`` to ``odds_ratio_high``."""
    arm = ndtri(0.975) * se
    logs = {"odds_ratio": log_odds, "odds_ratio_low": log_odds - arm, "odds_ratio_high": log_odds + arm}
    return pd.DataFrame({name: np.exp(np.minimum(values, _LARGEST_LOG)) for name, values in logs.items()})


def two_by_two(
    exposed_cases: Any, exposed_controls: Any, unexposed_cases: Any, unexposed_controls: Any
) -> pd.DataFrame:
    """A row per table: the odds ratio with Woolf's interval, and Pearson's ``chi_square``, ``p`` and ``p_yates``.

    Where a cell is empty, the ratio and its interval add a half to all four.
    """
    cells = _cells(exposed_cases, exposed_controls, unexposed_cases, unexposed_controls)
    padded = cells + 0.5 * (cells == 0).any(axis=0)
    table = odds_ratio_table(np.array([1, -1, -1, 1]) @ np.log(padded), np.sqrt((1 / padded).sum(axis=0)))
    (a, b, c, d), n = cells, cells.sum(axis=0)
    margins, gap = np.maximum((a + b) * (c + d) * (a + c) * (b + d), 1e-300), np.abs(a * d - b * c)
    chi_square, corrected = n * gap**2 / margins, n * np.maximum(gap - n / 2, 0) ** 2 / margins
    return table.assign(chi_square=chi_square, p=chdtrc(1, chi_square), p_yates=chdtrc(1, corrected))


def mantel_haenszel(
    exposed_cases: Any, exposed_controls: Any, unexposed_cases: Any, unexposed_controls: Any
) -> pd.Series:
    """The common ``odds_ratio`` of some strata, with its interval and ``p``. Each count has one per stratum."""
    from statsmodels.stats.contingency_tables import StratifiedTable

    cells = _cells(exposed_cases, exposed_controls, unexposed_cases, unexposed_controls)
    strata = StratifiedTable(cells.reshape(2, 2, -1))
    table = odds_ratio_table(np.array([strata.logodds_pooled]), strata.logodds_pooled_se)
    return table.assign(p=chdtrc(1, strata.test_null_odds(correction=False).statistic)).iloc[0]


def _cells(*counts: Any) -> np.ndarray:
    return np.array(np.broadcast_arrays(*map(np.atleast_1d, counts)), dtype=float)
