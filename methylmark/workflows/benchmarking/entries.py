"""One line of a benchmark: a method on a dataset and a contrast, put together from its folds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from methylmark import schema
from methylmark.evaluate.evaluation import Evaluation, Fold, evaluate_folds
from methylmark.evaluate.screening import with_interval
from methylmark.evaluate.splits import Split
from methylmark.workflows.benchmarking.cache import Outcome
from methylmark.workflows.benchmarking.methods import Method
from methylmark.workflows.discovery_result import size_curve
from methylmark.workflows.omics_cohort import OmicsCohort


@dataclass(frozen=True)
class Problem:
    """One dataset and contrast. Its last split trains on all the samples, to give the final features."""

    inputs: OmicsCohort
    splits: list[Split]
    resampling: str  # the outer splits, in words
    keys: list[list[str]]  # in the cache: splits x methods


@dataclass(frozen=True)
class Entry:
    """How one method did on one dataset and contrast."""

    dataset: str
    method: Method
    resampling: str
    evaluation: Evaluation
    final: Outcome  # from all the samples
    features: pd.DataFrame  # each feature's modality, the share of folds that chose it, and whether `final` has it
    curve: pd.DataFrame | None  # of a sweep: the AUC at each size, over the outer folds' own inner splits

    @classmethod
    def of(cls, dataset: str, method: Method, problem: Problem, outcomes: list[Outcome]) -> "Entry":
        """From an outcome for each of the problem's splits."""
        *nested, final = outcomes
        tests = [test for _, test in problem.splits[:-1]]
        folds = [Fold(test, np.array(each.scores), each.threshold) for test, each in zip(tests, nested, strict=True)]
        n_sizes = min(len(each.curve) for each in nested)
        curve = size_curve(np.array([each.curve[:n_sizes] for each in nested])) if n_sizes else None
        evaluation = evaluate_folds(problem.inputs.cohort, folds)
        features = _feature_table(problem.inputs.features, nested, final)
        return cls(dataset, method, problem.resampling, evaluation, final, features, curve)

    @property
    def contrast(self) -> str:
        """Such as ``PDAC against CP``."""
        return f"{self.evaluation.cohort.case} against {self.evaluation.cohort.control}"

    @property
    def names(self) -> dict[str, str]:
        """The columns that tell this entry's rows from the others'."""
        return {"contrast": self.contrast, "dataset": self.dataset, "method": self.method.name}

    def row(self) -> dict[str, Any]:
        """Its line of the tidy table."""
        evaluation, method = self.evaluation, self.method
        row: dict[str, Any] = self.names | {
            name: getattr(method, name) for name in ("selector", "classifier", "rebalancing")
        }
        for name in ("auc", "sensitivity", "specificity"):
            row |= with_interval(name, getattr(evaluation, name), getattr(evaluation, f"{name}_ci"))
        return row | {
            "n_features": self.final.n_features,
            "optimistic_auc": np.nan if self.final.select_once_auc is None else self.final.select_once_auc,
            "n_cases": int(evaluation.cohort.y.sum()),
            "n_controls": int((evaluation.cohort.y == 0).sum()),
        }


def _feature_table(features: pd.DataFrame, nested: list[Outcome], final: Outcome) -> pd.DataFrame:
    chosen = np.array([column for outcome in nested for column in outcome.columns], dtype=int)
    columns = pd.unique(np.concatenate([np.array(final.columns, dtype=int), chosen]))
    table = {
        "modality": np.asarray(features[schema.MODALITY].iloc[columns], dtype=object),
        "share_of_folds": np.bincount(chosen, minlength=len(features))[columns] / len(nested),
        "in_final_model": np.isin(columns, final.columns),
    }
    return pd.DataFrame(table, index=features.index[columns].rename("feature"))
