"""From held-out scores to accuracy figures with intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from methylmark.evaluate.cohort import Cohort
from methylmark.evaluate.delong import delong_interval
from methylmark.evaluate.intervals import Interval, cross_validated_auc_interval, newcombe_interval, wilson_interval
from methylmark.evaluate.metrics import auc
from methylmark.panel.prediction import call

# With fewer patients than this in a class, or fewer misranked ones, DeLong's normal approximation is too narrow.
_DELONG_PATIENTS, _DELONG_MISRANKED = 30, 5


class Fold(NamedTuple):
    """One model's scores on samples that it never saw, and the threshold that it chose without them."""

    test: np.ndarray  # positions in the cohort
    scores: np.ndarray
    threshold: float


@dataclass(frozen=True)
class Evaluation:
    """How well a model does on held-out samples. Intervals are 95%."""

    auc: float
    auc_ci: Interval
    sensitivity: float
    sensitivity_ci: Interval
    specificity: float
    specificity_ci: Interval
    cohort: Cohort = field(repr=False)
    folds: pd.DataFrame = field(repr=False)  # a row per split: its sizes, AUC, threshold, sensitivity and specificity
    predictions: pd.DataFrame = field(repr=False)  # a row per held-out score
    optimistic: bool = False  # whether these samples helped to choose the model

    def summary(self) -> dict[str, Any]:
        """The figures as plain data."""
        names = ("auc", "auc_ci", "sensitivity", "sensitivity_ci", "specificity", "specificity_ci", "optimistic")
        return {name: getattr(self, name) for name in names}


def evaluate_folds(cohort: Cohort, folds: Sequence[Fold], *, optimistic: bool = False) -> Evaluation:
    """Summarise cross-validation. The AUC is the mean over folds: scores of different models are never pooled."""
    table = pd.DataFrame([_describe_fold(cohort.y[fold.test], fold) for fold in folds])
    table.insert(0, "fold", range(1, len(folds) + 1))
    sizes = [len(fold.test) for fold in folds]
    scored = cohort.take(np.concatenate([fold.test for fold in folds]))
    scores = np.concatenate([fold.scores for fold in folds])
    thresholds = np.repeat(table["threshold"].to_numpy(), sizes)
    predictions = pd.DataFrame(
        {
            "sample": scored.samples,
            "patient": scored.patients,
            "label": scored.labels,
            "is_case": scored.y,
            "fold": np.repeat(table["fold"].to_numpy(), sizes),
            "score": scores,
            "threshold": thresholds,
            "call": call(scores, thresholds),
        }
    )
    n_cases, n_controls = scored.case_patients, scored.control_patients
    sensitivity, specificity = _rates(scored.y, scores >= thresholds)
    return Evaluation(
        auc=float(table["auc"].mean()),
        auc_ci=cross_validated_auc_interval(table["auc"].to_numpy(), n_cases, n_controls),
        sensitivity=sensitivity,
        sensitivity_ci=wilson_interval(sensitivity, n_cases),
        specificity=specificity,
        specificity_ci=wilson_interval(specificity, n_controls),
        cohort=cohort,
        folds=table,
        predictions=predictions,
        optimistic=optimistic,
    )


def evaluate_holdout(cohort: Cohort, scores: np.ndarray, threshold: float, *, optimistic: bool = False) -> Evaluation:
    """Summarise a frozen model's scores on new samples.

    The interval is DeLong's where that holds. It is Newcombe's for small cohorts, AUCs near 1, and repeated patients.
    """
    evaluation = evaluate_folds(cohort, [Fold(np.arange(len(cohort)), scores, threshold)], optimistic=optimistic)
    n_cases, n_controls = cohort.case_patients, cohort.control_patients
    fewest, edge = min(n_cases, n_controls), min(evaluation.auc, 1 - evaluation.auc)
    if n_cases + n_controls == len(cohort) and fewest >= _DELONG_PATIENTS and fewest * edge >= _DELONG_MISRANKED:
        return replace(evaluation, auc_ci=delong_interval(cohort.y, scores))
    return replace(evaluation, auc_ci=newcombe_interval(evaluation.auc, n_cases, n_controls))


def _describe_fold(y: np.ndarray, fold: Fold) -> dict[str, float]:
    sensitivity, specificity = _rates(y, fold.scores >= fold.threshold)
    return {
        "n_cases": int(y.sum()),
        "n_controls": int((y == 0).sum()),
        "auc": auc(y, fold.scores),
        "threshold": fold.threshold,
        "sensitivity": sensitivity,
        "specificity": specificity,
    }


def _rates(y: np.ndarray, called_case: np.ndarray) -> tuple[float, float]:
    return float(called_case[y == 1].mean()), float(1 - called_case[y == 0].mean())
