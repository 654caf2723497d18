"""The six figures of a clinical table (AUC, sensitivity, specificity, PPV, NPV, accuracy), over many splits."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from methylmark.evaluate.intervals import cross_validated_auc_interval, wilson_interval
from methylmark.evaluate.metrics import auc
from methylmark.evaluate.screening import ppv_npv, with_interval

FIGURES = ["auc", "sensitivity", "specificity", "ppv", "npv", "accuracy"]


def figures_at(y: np.ndarray, scores: np.ndarray, threshold: float) -> list[float]:
    """The `FIGURES` of one set of scores."""
    called = scores >= threshold
    cases, found, alarms = np.count_nonzero(y), np.count_nonzero(called[y == 1]), np.count_nonzero(called[y == 0])
    return [auc(y, scores), *_from_rates(found / cases, 1 - alarms / (len(y) - cases), cases / len(y))]


def summarise_figures(by_split: np.ndarray, n_cases: int, n_controls: int) -> dict[str, float]:
    """Each figure with a 95% interval that counts patients. PPV, NPV and accuracy hold for this cohort."""
    aucs, (sensitivity, specificity), n = by_split[:, 0], by_split[:, 1:3].mean(axis=0), n_cases + n_controls
    called = sensitivity * n_cases + (1 - specificity) * n_controls
    summary = with_interval("auc", aucs.mean(), cross_validated_auc_interval(aucs, n_cases, n_controls))
    rates = _from_rates(sensitivity, specificity, n_cases / n)
    for name, rate, count in zip(FIGURES[1:], rates, (n_cases, n_controls, called, n - called, n), strict=True):
        summary |= with_interval(name, rate, wilson_interval(rate, count) if count > 0 else (np.nan, np.nan))
    return summary


def summarise_as_published(by_split: np.ndarray) -> dict[str, float]:
    """Each figure's mean with a t interval over the splits. The splits overlap, so it is far too narrow."""
    summary: dict[str, float] = {}
    table = pd.DataFrame(by_split, columns=FIGURES)
    arms = stdtrit(len(table) - 1, 0.975) * table.sem()
    for name, mean in table.mean().items():
        summary |= with_interval(str(name), mean, (max(mean - arms[name], 0.0), min(mean + arms[name], 1.0)))
    return summary


def _from_rates(sensitivity: float, specificity: float, share: float) -> list[float]:
    accuracy = share * sensitivity + (1 - share) * specificity
    return [sensitivity, specificity, *ppv_npv(sensitivity, specificity, share), accuracy]
