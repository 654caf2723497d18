"""What screening those at the highest risk would find."""

import numpy as np
import pandas as pd

from methylmark.evaluate.intervals import wilson_interval
from methylmark.evaluate.screening import with_interval


def top_thresholds(scores: np.ndarray, shares: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """For each share, the lowest threshold that flags no more than it. Tied patients are flagged together."""
    distinct, which = np.unique(scores, return_inverse=True)
    flagged = np.bincount(which, weights=weights)[::-1].cumsum()
    # Midway between scores, so that rounding on another machine moves nobody across.
    edges = np.r_[distinct[-1] + 1e-9, (distinct[1:] + distinct[:-1])[::-1] / 2, distinct[0]]
    return edges[flagged.searchsorted(np.asarray(shares) * flagged[-1] * (1 + 1e-12), "right")]


def screening_yield(y: np.ndarray, flagged: dict[str, np.ndarray], case_weight: float = 1.0) -> pd.DataFrame:
    """A row per group of patients: PPV, NPV, sensitivity, specificity, and `enrichment`, the PPV over the prevalence.

    `case_weight` is how much commoner cases are in the population, relative to controls, than among these patients.
    """
    is_case = np.asarray(y) == 1
    n_cases, n_controls = int(is_case.sum()), int((~is_case).sum())

    def in_population(share: float) -> float:
        return share * case_weight / (share * case_weight + 1 - share)

    def describe(members: np.ndarray) -> dict[str, float]:
        n, found = int(members.sum()), int((members & is_case).sum())
        rate, limits = (found / n, wilson_interval(found / n, n)) if n else (np.nan, (np.nan, np.nan))
        ppv, (low, high) = in_population(rate), map(in_population, limits)
        return {
            "flagged": n,
            "cases": found,
            **with_interval("ppv", ppv, (low, high)),
            "npv": 1 - in_population((n_cases - found) / (len(y) - n)) if n < len(y) else np.nan,
            "sensitivity": found / n_cases,
            "specificity": 1 - (n - found) / n_controls,
            "enrichment": ppv / in_population(n_cases / len(y)),
        }

    return pd.DataFrame([describe(members) for members in flagged.values()], index=pd.Index(flagged, name="group"))


def risk_groups(
    y: np.ndarray, risks: np.ndarray, *, min_count: int = 0, case_weight: float = 1.0, n_groups: int = 10
) -> pd.DataFrame:
    """Predicted against observed risk in tenths of the patients, merged until each has `min_count` of each class."""
    group = np.quantile(risks, np.linspace(0, 1, n_groups + 1)[1:-1]).searchsorted(risks, "right")
    counts = np.array([np.bincount(group[y == label], minlength=n_groups) for label in (0, 1)])
    merged, start = np.zeros(n_groups, dtype=int), 0
    for end in range(1, n_groups):
        if min(counts[:, start:end].sum(axis=1).min(), counts[:, end:].sum(axis=1).min()) >= max(min_count, 1):
            merged[end:], start = merged[end] + 1, end
    groups = {str(number + 1): merged[group] == number for number in range(merged[-1] + 1)}
    found, weights = screening_yield(y, groups, case_weight), np.where(y == 1, case_weight, 1)
    table = found.rename(columns=lambda name: name.replace("ppv", "observed").replace("flagged", "n"))
    table.insert(2, "predicted", [np.average(risks[members], weights=weights[members]) for members in groups.values()])
    return table[["n", "cases", "predicted", "observed", "observed_low", "observed_high"]].rename_axis("risk_group")
