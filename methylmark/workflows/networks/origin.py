"""The tissue of origin: its findings, and a study of it alone."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import methylmark
from methylmark import plot
from methylmark.evaluate.origin import OriginEvaluation
from methylmark.panel.frozen import Panel
from methylmark.report.blocks import Block, Figure, Table
from methylmark.report.methods import methods_section, versions
from methylmark.report.page import Report, Section
from methylmark.workflows.networks.findings import Findings, Plan
from methylmark.workflows.networks.tasks import Task
from methylmark.workflows.result import Result

ALL, DETECTED = "all", "detected"


@dataclass(frozen=True)
class Origin:
    """How well each model names the tissue, for all cancers and for those that were `detected`."""

    findings: Findings
    detected: frozenset[str] = frozenset()

    @classmethod
    def of(cls, plan: Plan, task: Task, detected: frozenset[str] = frozenset()) -> "Origin":
        """Train and test the models of origin."""
        groups = np.array(task.classes, dtype=object)[task.y]
        return cls(
            Findings.of(plan, task, lambda own, s: own.origin(s).summary(), groups=groups, target=task.y), detected
        )

    @cached_property
    def evaluations(self) -> dict[str, OriginEvaluation]:
        """By model, with the panel's first."""
        return {name: self.findings.task.origin(scores) for name, scores in self.findings.scores.items()}

    @property
    def evaluation(self) -> OriginEvaluation:
        """The panel's."""
        return next(iter(self.evaluations.values()))

    def accuracy_table(self) -> pd.DataFrame:
        """A row for each model and set of cancers."""
        found = [(name, *pair) for name, own in self.evaluations.items() for pair in self._subsets(own).items()]
        rows = [{"cancers": which, "model": name} | own.summary() for name, which, own in found]
        return pd.DataFrame(rows).sort_values("cancers", kind="stable", ignore_index=True)

    def by_type(self) -> pd.DataFrame:
        """Each model's accuracy for each type, over all cancers."""
        return pd.concat({name: own.by_type() for name, own in self.evaluations.items()}, names=["model"]).reset_index()

    def summary(self) -> dict[str, Any]:
        """The panel's accuracy, as plain data."""
        figures = {which: own.summary() for which, own in self._subsets(self.evaluation).items()}
        return {"types": self.evaluation.types, **figures.pop(ALL), **figures}

    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables to write, by file name."""
        tables = {
            "predictions": self.evaluation.predictions,
            "accuracy": self.accuracy_table(),
            "by_type": self.by_type(),
        }
        tables |= {f"confusion_{which}": own.confusion() for which, own in self._subsets(self.evaluation).items()}
        return {f"origin/{name}.tsv": table for name, table in tables.items()} | self.findings.tables("origin")

    def sections(self) -> list[Section]:
        """Its part of a report."""
        side = min(2.6 + 0.35 * len(self.evaluation.types), 8.5)
        caption = "Held-out accuracy." + " Detected cancers are those called at 98% specificity." * bool(self.detected)
        blocks: list[Block] = [Table(self.accuracy_table(), caption)]
        for which, own in self._subsets(self.evaluation).items():
            draw = partial(plot.confusion_matrix, own.confusion(), title=f"{which.capitalize()} cancers")
            blocks.append(Figure(draw, "Held-out calls, over every repeat of the folds.", (side + 0.4, side)))
        by_type = partial(plot.rates_by_group, self.by_type(), x="type", y="accuracy")
        blocks += [Figure(by_type, "Accuracy by type, with 95% intervals.", (8.5, 3.6)), *self.findings.check_blocks()]
        explained = self.findings.attributions.blocks("the sample's own type")
        return [Section("Tissue of origin", blocks), Section("What the calls of origin rest on", explained)]

    def line(self) -> str:
        """The accuracy, for a terminal."""
        text = "  origin       accuracy {accuracy:.3f} (95% CI {accuracy_low:.3f} to {accuracy_high:.3f})"
        return f"{text.format(**self.evaluation.summary())}, {len(self.evaluation.types)} types"

    def _subsets(self, evaluation: OriginEvaluation) -> dict[str, OriginEvaluation]:
        found = evaluation.among(self.detected)
        return {ALL: evaluation} | ({DETECTED: found} if len(found.predictions) else {})


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class OriginStudy(Result):
    """A panel that names the tissue of a known cancer, and how often it is right."""

    origin: Origin
    panel: Panel
    protocol: str
    notes: list[str] = field(default_factory=list)

    @property
    def accuracy(self) -> float:
        """The held-out share of right calls."""
        return self.origin.evaluation.accuracy

    @property
    def simulated(self) -> bool:
        """Whether the data came from a simulator."""
        return bool(self.panel.provenance["simulated"])

    def summary(self) -> dict[str, Any]:
        about = {"protocol": self.protocol, "simulated": self.simulated, "notes": self.notes}
        made = {"methylmark": methylmark.__version__, "versions": versions(), "inputs": self.panel.provenance["inputs"]}
        return self.origin.summary() | about | made

    def tables(self) -> dict[str, pd.DataFrame]:
        return self.origin.tables()

    def report(self) -> Report:
        ending = [Section("Notes", self.notes), methods_section(self.panel.provenance, self.protocol)]
        return Report("A network for the tissue of origin", [*self.origin.sections(), *ending], self.simulated)

    def write_files(self, folder: Path) -> None:
        super().write_files(folder)
        self.panel.save(folder / "panel.json")

    def __repr__(self) -> str:
        return f"Tissue of origin{' (simulated data)' * self.simulated}\n{self.origin.line()}"

    def _repr_html_(self) -> str:
        accuracy = Section("Accuracy", [self.protocol, Table(self.origin.accuracy_table())])
        return Report("Tissue of origin", [accuracy, Section("Notes", self.notes)], self.simulated)._repr_html_()
