"""The result that every workflow gives: an evaluation, a frozen panel, and the files that hold them."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import methylmark
from methylmark import plot
from methylmark.evaluate.evaluation import Evaluation
from methylmark.evaluate.intervals import Interval
from methylmark.io.atomic import PathLike, atomic_folder, write_json
from methylmark.io.tables import write_table
from methylmark.panel.frozen import Panel
from methylmark.report.blocks import Block, Figure, Notice, Table
from methylmark.report.page import Report, Section


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Study:
    """A panel and how well it does. Workflows extend `summary`, `tables`, `panels` and `sections`."""

    title: str
    evaluation: Evaluation  # it always describes `panel`
    panel: Panel
    protocol: str  # a sentence on how the evaluation was made
    notes: list[str] = field(default_factory=list)

    @property
    def auc(self) -> float:
        """The AUC that `panel` can be expected to have on new patients, unless the evaluation is optimistic."""
        return self.evaluation.auc

    @property
    def auc_ci(self) -> Interval:
        """Its 95% interval."""
        return self.evaluation.auc_ci

    @property
    def predictions(self) -> pd.DataFrame:
        """The held-out scores, a row each."""
        return self.evaluation.predictions

    @property
    def folds(self) -> pd.DataFrame:
        """A row per split."""
        return self.evaluation.folds

    @property
    def simulated(self) -> bool:
        """Whether the data came from a simulator."""
        return bool(self.panel.provenance.get("simulated"))

    def evaluations(self) -> dict[str, Evaluation]:
        """The rows of the accuracy table and the ROC curves, with the panel's own first."""
        return {"Panel": self.evaluation}

    def summary(self) -> dict[str, Any]:
        """What ``summary.json`` holds."""
        cohort = self.evaluation.cohort
        return self.evaluation.summary() | {
            "features": self.panel.features,
            "threshold": self.panel.scorers[0].threshold if self.panel.scorers else None,
            "case": cohort.case,
            "control": cohort.control,
            "n_cases": int(cohort.y.sum()),
            "n_controls": int((cohort.y == 0).sum()),
            "n_patients": len(pd.unique(cohort.patients)),
            "protocol": self.protocol,
            "simulated": self.simulated,
            "notes": self.notes,
            "methylmark": methylmark.__version__,
        }

    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables to write, by file name."""
        return {"predictions.tsv": self.predictions, "folds.tsv": self.folds}

    def panels(self) -> dict[str, Panel]:
        """The panels to write, by file name."""
        return {"panel.json": self.panel}

    def sections(self) -> list[Section]:
        """The report's sections between the accuracy, which comes first, and the notes."""
        return [Section("The panel", [Table(self.panel.table())])]

    def report(self) -> Report:
        """The whole report."""
        roc = Figure(partial(plot.roc, self.evaluations()), "Held-out ROC. Dots mark the thresholds.", (4.6, 4.4))
        accuracy = Section("Accuracy", [*self._accuracy(), roc])
        return Report(self.title, [accuracy, *self.sections(), Section("Notes", self.notes)], self.simulated)

    def save(self, folder: PathLike) -> None:
        """Write the result into a folder. An earlier result there stays whole until every new file is ready."""
        with atomic_folder(folder) as scratch:
            self.write_files(scratch)

    def write_files(self, folder: Path) -> None:
        """Write each of the result's files."""
        write_json(self.summary(), folder / "summary.json")
        for name, panel in self.panels().items():
            panel.save(folder / name)
        for name, table in self.tables().items():
            write_table(table, folder / name, header=not name.endswith(".bed"))
        self.report().save(folder / "report.html")

    def __repr__(self) -> str:
        figures = {name: getattr(self.evaluation, name) for name in ("auc", "sensitivity", "specificity")}
        lines = [f"{self.title}{' (simulated data)' * self.simulated}", f"  panel        {self.panel.size_in_words()}"]
        for name, value in figures.items():
            low, high = getattr(self.evaluation, f"{name}_ci")
            flag = ", optimistic" * self.evaluation.optimistic
            lines.append(f"  {name.replace('auc', 'AUC'):<12} {value:.3f} (95% CI {low:.3f} to {high:.3f}{flag})")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        sections = [Section("Accuracy", self._accuracy()), Section("The panel", [Table(self.panel.table(), "", 10)])]
        return Report(self.title, [*sections, Section("Notes", self.notes)], self.simulated)._repr_html_()

    def _accuracy(self) -> list[Block]:
        cohort, (low, high) = self.evaluation.cohort, self.auc_ci
        headline = (
            f"AUC {self.auc:.3f} (95% interval {low:.3f} to {high:.3f}), from {cohort.case_patients:,} patients with "
            f"{cohort.case} and {cohort.control_patients:,} with {cohort.control}. {self.protocol}"
        )
        optimistic = Notice("This figure is optimistic: these samples helped to choose the panel.")
        return [headline, *[optimistic] * self.evaluation.optimistic, Table(accuracy_table(self.evaluations()))]


def accuracy_table(evaluations: dict[str, Evaluation]) -> pd.DataFrame:
    """A row per model, with each figure and its 95% interval as text."""

    def figure(evaluation: Evaluation, name: str) -> str:
        low, high = getattr(evaluation, f"{name.lower()}_ci")
        return f"{getattr(evaluation, name.lower()):.3f} ({low:.3f} to {high:.3f})"

    rows = {
        model + " (optimistic)" * evaluation.optimistic: {
            name: figure(evaluation, name) for name in ("AUC", "Sensitivity", "Specificity")
        }
        for model, evaluation in evaluations.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("Model")
