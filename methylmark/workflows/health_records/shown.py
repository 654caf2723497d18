"""A risk model's tables as they may leave the hospital: no row is a patient, and no count is small."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from methylmark.ehr.disclosure import blanked, hidden_parts, is_small
from methylmark.evaluate.enrichment import risk_groups
from methylmark.evaluate.evaluation import Evaluation
from methylmark.evaluate.screening import with_interval
from methylmark.workflows.health_records.risk_model import DIABETES, EVERYONE, HEADLINE_PERCENTS, RiskModel, top

_RATES = ("sensitivity", "specificity")


@dataclass(frozen=True)
class Shown:
    """The figures of `model`, less those that would give away a count under the study's `min_count`."""

    model: RiskModel

    @property
    def min_count(self) -> int:
        return self.model.study.report.min_count

    @cached_property
    def evaluation(self) -> Evaluation:
        evaluation, unknown = self.model.evaluation, dict[str, Any]()
        for name, n in zip(_RATES, np.bincount(evaluation.cohort.y)[::-1], strict=True):
            right = getattr(evaluation, name) * n
            if is_small(self.min_count, right, n - right):
                unknown |= {name: np.nan, f"{name}_ci": (np.nan, np.nan)}
        return replace(evaluation, **unknown)

    @cached_property
    def screening(self) -> pd.DataFrame:
        table = self.model.screening
        cases, controls = table["cases"], table["flagged"] - table["cases"]
        small = is_small(self.min_count, cases, controls, cases[EVERYONE] - cases, controls[EVERYONE] - controls)
        shown = blanked(table, small, keep=("percent", "risk_from"))
        return shown.assign(against_diabetes=np.nan) if small[table.index.get_loc(DIABETES)] else shown

    @cached_property
    def subgroups(self) -> pd.DataFrame:
        return pd.concat(
            [self._parts(table) for _, table in self.model.subgroups.groupby("characteristic", sort=False)]
        )

    @cached_property
    def odds_ratios(self) -> pd.DataFrame:
        table = self.model.odds_ratios
        n_controls, n_cases = np.bincount(self.model.fit.y)
        counts = table["cases"], table["controls"], n_cases - table["cases"], n_controls - table["controls"]
        return blanked(table, is_small(self.min_count, *counts), keep=("model_weight",))

    @cached_property
    def risk_groups(self) -> pd.DataFrame:
        y, weight = self.model.validation.sample.y, self.model.weights.validation
        return risk_groups(y, self.model.risks, min_count=self.min_count, case_weight=weight)

    def accuracy(self) -> dict[str, float]:
        """A row of the table that compares the models."""
        evaluation = self.evaluation
        row: dict[str, float] = {"cases": evaluation.cohort.y.sum(), "controls": (evaluation.cohort.y == 0).sum()}
        for name in ("auc", *_RATES):
            row |= with_interval(name, getattr(evaluation, name), getattr(evaluation, f"{name}_ci"))
        return row

    def summary(self) -> dict[str, Any]:
        """The model's part of ``summary.json``."""
        accuracy, screening = self.accuracy(), self.screening
        return self.evaluation.summary() | {
            "features": self.model.features,
            "threshold": self.model.threshold,
            "n_cases": accuracy["cases"],
            "n_controls": accuracy["controls"],
            "enrichment": {top(percent): screening["enrichment"][top(percent)] for percent in HEADLINE_PERCENTS},
            "screening": screening.reset_index().to_dict("records"),
            "calibration": self.model.calibration,
        }

    def _parts(self, table: pd.DataFrame) -> pd.DataFrame:
        """The subgroups of one kind, which add up to the published whole."""
        sizes = [table["n_cases"], table["n_controls"]]
        whole_row = hidden_parts(self.min_count, *sizes)
        shown = blanked(table, whole_row)
        for name, n in zip(_RATES, sizes, strict=True):
            right = (table[name] * n).fillna(0)
            rows = hidden_parts(self.min_count, right, n - right, already=whole_row)
            shown.loc[rows, [name, f"{name}_low", f"{name}_high"]] = np.nan
        return shown
