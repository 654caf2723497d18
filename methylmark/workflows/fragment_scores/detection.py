"""The result of training the PCM score, with its copy number and its combination with CA19-9."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import msgspec
import numpy as np
import pandas as pd

from methylmark import plot
from methylmark.evaluate.cohort import Cohort
from methylmark.evaluate.evaluation import Evaluation, Fold, evaluate_folds
from methylmark.evaluate.metrics import choose_threshold
from methylmark.evaluate.splits import Split
from methylmark.evaluate.subgroups import by_subgroup
from methylmark.fragments.copy_number import CopyNumber
from methylmark.models.family_stack import FamilyStack
from methylmark.panel.frozen import Panel
from methylmark.panel.steps import Batch, Step
from methylmark.report.blocks import Block, Figure
from methylmark.report.page import Section
from methylmark.workflows.fragment_scores.result import StackStudy, tables_if_any

CA19_9_LIMIT = 37.0  # U/mL, the usual upper limit of normal


class Antigen(NamedTuple):
    """The column with CA19-9, and the base-10 logarithm of each cohort sample's level."""

    column: str
    levels: np.ndarray

    def threshold(self, model: FamilyStack, y: np.ndarray, train: np.ndarray) -> float:
        """The cutoff of PCM + log10(CA19-9), from the model's out-of-fold scores of its `train` samples."""
        scores = model.held_out_scores_["pcm_score"] + self.levels[train]
        known = ~np.isnan(scores)
        return choose_threshold(y[train][known], scores[known], specificity=model.specificity)

    def evaluate(
        self, cohort: Cohort, splits: Sequence[Split], models: Sequence[FamilyStack], scores: Sequence[Batch]
    ) -> dict[str, Evaluation]:
        """The combination and CA19-9 alone, on the samples that have a level; nothing if those are too few."""
        measured, alone, combined = ~np.isnan(self.levels), [], []
        place = np.cumsum(measured) - 1
        for (train, test), model, batch in zip(splits, models, scores, strict=True):
            if all(len(set(cohort.y[side][measured[side]])) == 2 for side in (train, test)):
                tested, pcm = test[measured[test]], batch.details["pcm_score"][measured[test]]
                alone.append(Fold(place[tested], self.levels[tested], np.log10(CA19_9_LIMIT)))
                combined.append(Fold(place[tested], pcm + self.levels[tested], self.threshold(model, cohort.y, train)))
        rows = {"PCM with CA19-9": combined, "CA19-9 alone": alone}
        return {name: evaluate_folds(cohort.take(measured), folds) for name, folds in rows.items() if folds}

    def combine(self, panel: Panel, model: FamilyStack, y: np.ndarray) -> Panel:
        """The panel that adds the level to the PCM rule."""
        scorer, threshold = panel.scorers[0], self.threshold(model, y, np.arange(len(y)))
        steps = [*scorer.steps, Step("ca19_9", {"column": self.column})]
        scorer = msgspec.structs.replace(scorer, steps=steps, threshold=threshold)
        return panel.replace(name=f"{panel.name} with CA19-9", scorers=[scorer])


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PcmStudy(StackStudy):
    """`copy_number` has every sample's z-scores and segments. `panel_with_ca19_9` also needs each patient's level."""

    labels: pd.Series  # as the sheet has them, before any were merged
    copy_number: CopyNumber | None = None
    antigen: Antigen | None = None
    panel_with_ca19_9: Panel | None = None

    @cached_property
    def by_label(self) -> pd.DataFrame | None:
        """The held-out accuracy for each label, where several were merged."""
        return by_subgroup(self.evaluation, self.labels) if self.labels.nunique() > 2 else None

    @cached_property
    def by_ca19_9(self) -> pd.DataFrame | None:
        """The held-out accuracy for the cancers that CA19-9 misses, and for those that it finds."""
        if self.antigen is None:
            return None
        cohort, levels = self.evaluation.cohort, self.antigen.levels
        sides = np.where(levels < np.log10(CA19_9_LIMIT), f"below {CA19_9_LIMIT:g}", f"{CA19_9_LIMIT:g} or more")
        groups = pd.Series(sides, cohort.samples, name="CA19-9")[(cohort.y == 1) & ~np.isnan(levels)]
        return by_subgroup(self.evaluation, groups)

    def panels(self) -> dict[str, Panel]:
        return super().panels() | (
            {"panels/with_ca19_9.json": self.panel_with_ca19_9} if self.panel_with_ca19_9 else {}
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        segments = self.copy_number.segments if self.copy_number else None
        tables = {"by_label.tsv": self.by_label, "by_ca19_9.tsv": self.by_ca19_9, "segments.tsv": segments}
        return super().tables() | {name: table for name, table in tables.items() if table is not None}

    def own_sections(self) -> list[Section]:
        by_label = self.by_label, "Each kind of case against all the controls, and the specificity for each control."
        by_level = self.by_ca19_9, "The panel, without CA19-9, on cases by their level in U/mL, against all controls."
        return [Section("By diagnosis", tables_if_any(by_label, by_level)), Section("Copy number", self._copy_number())]

    def _copy_number(self) -> list[Block]:
        calls = self.copy_number
        if calls is None:
            return []
        method = (
            "The paper's equation for the CNA Score is not in its text. This one follows Davoli and others (2013): "
            "it sums the segments whose balance of oncogenes and tumour suppressors favours a tumour."
            if self.model.depth is not None and self.model.depth.balance is not None
            else "The scan places no driver gene, so the CNA Score is the share of the genome that lies in segments."
        )
        segments = calls.segments[calls.segments["sample"].isin(self.labels.index)]
        if segments.empty:
            return [method, "No sample has a segment: 2 Mb or more, with 70% of its bins past |z| = 2 on one side."]
        most = (segments["end"] - segments["start"]).groupby(segments["sample"]).sum().idxmax()
        return [
            method,
            Figure(
                partial(plot.copy_number_map, calls, self.classes()), "Gains and losses, a row a sample.", (10, 3.8)
            ),
            Figure(partial(plot.copy_number, calls, most), "The sample with the most altered genome.", (10, 2.8)),
        ]
