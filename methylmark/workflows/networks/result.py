"""The result of training the networks to detect cancer."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import pandas as pd

from methylmark import plot
from methylmark.evaluate.evaluation import Evaluation
from methylmark.evaluate.screening import count_patients, sensitivity_at_specificity
from methylmark.panel.frozen import Panel
from methylmark.report.blocks import Block, Figure, Table
from methylmark.report.page import Section
from methylmark.workflows.networks.checks import detection_row
from methylmark.workflows.networks.findings import Findings
from methylmark.workflows.networks.origin import Origin
from methylmark.workflows.study import Study

SPECIFICITIES = (0.95, 0.98, 0.99)

_SENSITIVITY = ["sensitivity", "sensitivity_low", "sensitivity_high"]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class NetworkStudy(Study):
    """The panel is the average of the networks. `tissue_of_origin` is None without two types of enough patients."""

    models: dict[str, Evaluation]  # the networks and the baselines, with the panel's first
    detection: Findings
    tissue_of_origin: Origin | None
    single_panels: dict[str, Panel]  # each network alone, where there are two
    groups: dict[str, pd.Series]  # each case's stage and type, as far as they are known
    tumor_fractions: pd.Series | None
    transfer: pd.DataFrame
    sheet: pd.DataFrame

    @cached_property
    def sensitivities(self) -> pd.DataFrame:
        """Each model's sensitivity at 95, 98 and 99% specificity: for all the cases, and by stage and type."""
        cohort, parts = self.evaluation.cohort, {}
        members = {("all", "all"): cohort.samples[cohort.y == 1]}
        for by, groups in self.groups.items():
            members |= {(by, name): own.index for name, own in groups.groupby(groups, observed=True)}
        for model, evaluation in self.models.items():
            scored = evaluation.predictions
            for group, cases in members.items():
                chosen = scored[(scored["is_case"] == 0) | scored["sample"].isin(cases)]
                table = sensitivity_at_specificity(replace(evaluation, predictions=chosen), SPECIFICITIES)
                parts[model, *group, count_patients(chosen)[0]] = table[_SENSITIVITY].rename_axis("specificity")
        return pd.concat(parts, names=["model", "characteristic", "level", "n_cases"]).reset_index()

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Samples x models: the held-out score, averaged over the repeats."""
        means = {
            name: own.predictions.groupby("sample", sort=False)["score"].mean() for name, own in self.models.items()
        }
        return pd.DataFrame(means).reindex(self.evaluation.cohort.samples).rename_axis("sample")

    @cached_property
    def fraction_correlations(self) -> pd.DataFrame:
        """Spearman's correlation of each model's score with the tumour fraction, among the cases."""
        if self.tumor_fractions is None:
            return pd.DataFrame()
        fractions = self.tumor_fractions[self.evaluation.cohort.y == 1].dropna()
        ranks = self.scores.loc[fractions.index].assign(_fraction=fractions).corr("spearman")["_fraction"].iloc[:-1]
        return pd.DataFrame({"spearman": ranks, "n_cases": len(fractions)}).rename_axis("model")

    def evaluations(self) -> dict[str, Evaluation]:
        return {name.capitalize(): evaluation for name, evaluation in self.models.items()}

    def covariates(self) -> pd.DataFrame:
        return self.sheet

    def accuracy_figures(self) -> list[Block]:
        caption = "Held-out ROC. Dots mark the thresholds. The trees are the paper's baselines."
        return [Figure(partial(plot.roc, self.evaluations()), caption, (7.6, 5.2))]

    def summary(self) -> dict[str, Any]:
        overall = self.sensitivities[self.sensitivities["characteristic"] == "all"].head(len(SPECIFICITIES))
        return super().summary() | {
            "models": {name: evaluation.summary() for name, evaluation in self.models.items()},
            "sensitivity_at_specificity": overall[["specificity", *_SENSITIVITY]].to_dict("records"),
            "origin": self.tissue_of_origin and self.tissue_of_origin.summary(),
        }

    def tables(self) -> dict[str, pd.DataFrame]:
        own = {
            "models": pd.DataFrame([{"model": name} | detection_row(own) for name, own in self.models.items()]),
            "scores": self.scores if self.tumor_fractions is None else self.scores.join(self.tumor_fractions),
            "sensitivity": self.sensitivities,
            "tumor_fraction": self.fraction_correlations,
            "transfer": self.transfer,
        }
        tables = {f"detection/{name}.tsv": table for name, table in own.items() if not table.empty}
        origin = self.tissue_of_origin.tables() if self.tissue_of_origin else {}
        return super().tables() | tables | self.detection.tables("detection") | origin

    def panels(self) -> dict[str, Panel]:
        return super().panels() | {f"panels/{name}.json": panel for name, panel in self.single_panels.items()}

    def sections(self) -> list[Section]:
        checks = self.detection.check_blocks()
        if not self.transfer.empty:
            checks.append(Table(self.transfer, "Transfer: networks that were trained on one cohort, on the others."))
        return [
            Section("Sensitivity by stage and type", self._sensitivity_blocks()),
            Section("Score and tumour fraction", self._fraction_blocks()),
            Section("Would it hold elsewhere?", checks),
            Section("What detection rests on", self.detection.attributions.blocks("cancer")),
            *(self.tissue_of_origin.sections() if self.tissue_of_origin else []),
        ]

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *([self.tissue_of_origin.line()] if self.tissue_of_origin else [])])

    def _sensitivity_blocks(self) -> list[Block]:
        table = self.sensitivities
        own = table[table["model"] == next(iter(self.models))].set_index(["characteristic", "level", "n_cases"])
        columns = [
            rows[_SENSITIVITY].rename(columns=lambda name, at=target: name.replace("sensitivity", f"at {at:.0%}"))
            for target, rows in own.groupby("specificity")
        ]
        caption = (
            "The panel's sensitivity at three specificities, with 95% intervals. They also allow for where "
            "other controls would have put the threshold; a lower limit of 0 means too few controls to place it."
        )
        blocks: list[Block] = [Table(pd.concat(columns, axis=1), caption)]
        for by in self.groups:
            rows = table[(table["characteristic"] == by) & (table["specificity"] == SPECIFICITIES[0])]
            draw = partial(plot.rates_by_group, rows, x="level", y="sensitivity")
            blocks.append(Figure(draw, f"Sensitivity by {by}, at 95% specificity.", (8.5, 3.4)))
        return blocks

    def _fraction_blocks(self) -> list[Block]:
        if self.tumor_fractions is None:
            return []
        networks = self.scores.loc[self.evaluation.cohort.y == 1, ~self.scores.columns.str.startswith("trees")]
        return [
            Figure(partial(plot.score_by_fraction, self.tumor_fractions, networks), "The cases' scores.", (6.4, 3.6)),
            Table(self.fraction_correlations, "Rank correlation with the tumour fraction, among the cases."),
        ]
