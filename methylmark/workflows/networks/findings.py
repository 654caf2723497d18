"""All that is learnt about one task: its networks and baselines, their checks and their explanations."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from methylmark.io.vplots import OPEN_REGIONS, tissues_of
from methylmark.report.blocks import Block, Table
from methylmark.workflows.networks import checks
from methylmark.workflows.networks.attribution_report import Attributions
from methylmark.workflows.networks.explaining import explain
from methylmark.workflows.networks.fitting import CrossFit, Effort, Job, fit_all, with_combined
from methylmark.workflows.networks.inputs import GENOME, Input, ablated_inputs, baseline_inputs
from methylmark.workflows.networks.tasks import Scores, Task


@dataclass(frozen=True)
class Plan:
    """What both tasks share."""

    data: AnnData
    inputs: dict[str, Input]
    effort: Effort
    regions: pd.DataFrame | None
    with_baselines: bool
    with_ablations: bool

    def ablated(self) -> dict[tuple[str, str], Input]:
        """The inputs of the ablations."""
        features = self.inputs[GENOME].features if GENOME in self.inputs else None
        marked = None if self.regions is None or features is None else features.index.isin(self.regions["feature"])
        return ablated_inputs(self.data, self.inputs, marked, self.effort.random_state) if self.with_ablations else {}


@dataclass(frozen=True)
class Findings:
    """The checks and explanations are of the first repeat of the folds, whose networks are the panel's."""

    task: Task
    scores: dict[str, list[Scores]]  # by model, with the panel's first
    frozen: dict[str, CrossFit]  # by network
    lower_depth: pd.DataFrame
    ablations: pd.DataFrame
    attributions: Attributions

    @classmethod
    def of(
        cls, plan: Plan, task: Task, measure: checks.Measure, *, groups: np.ndarray, target: np.ndarray
    ) -> "Findings":
        """Do it all. Each sample's log-odds of its `target` class are explained, and shown by its `groups` entry."""
        data, inputs, effort = plan.data, plan.inputs, plan.effort
        baselines = baseline_inputs(data) if plan.with_baselines else {}
        jobs = {name: Job.of(source, task, effort.network(source)) for name, source in inputs.items()}
        fits = fit_all(jobs | {name: Job.of(own, task, effort.trees()) for name, own in baselines.items()}, effort)
        scores = with_combined({name: fits[name].scores for name in inputs})
        scores |= {f"trees on {name}": fits[name].scores for name in baselines}
        once, frozen = task.first(effort.n_folds), {name: fits[name].first(effort.n_folds) for name in inputs}
        how: dict[str, Any] = {"target": target, "tissues": tissues_of(data) if OPEN_REGIONS in data.uns else []}
        explained = {
            name: explain(inputs[name], once, frozen[name], groups, device=effort.device, **how) for name in inputs
        }
        return cls(
            task,
            scores,
            frozen,
            checks.at_lower_depth(data, inputs, once, frozen, measure),
            checks.ablations(plan.ablated(), once, frozen, effort, measure),
            Attributions({name: found for name, found in explained.items() if found}, plan.regions),
        )

    def runs(self) -> pd.DataFrame:
        """Each trial and restart behind the panel's networks, with its settings and validation loss."""
        runs = {(name, i): model.runs_ for name, fit in self.frozen.items() for i, model in enumerate(fit.models, 1)}
        return pd.concat(runs, names=["model", "fold", "run"]).reset_index()

    def tables(self, task: str) -> dict[str, pd.DataFrame]:
        """Its tables, by file name."""
        tables = {"lower_depth": self.lower_depth, "ablations": self.ablations, "search": self.runs()}
        tables |= {f"attribution_{name}": table for name, table in self.attributions.tables().items()}
        return {f"{task}/{name}.tsv": table for name, table in tables.items() if not table.empty}

    def check_blocks(self) -> list[Block]:
        """The tables of lower depth and of the ablations."""
        captions = (
            "The networks as trained, on a share of each test sample's fragments.",
            "Ablations: each network retrained on a changed input, with the settings that its search found.",
        )
        tables = zip((self.lower_depth, self.ablations), captions, strict=True)
        return [Table(table, caption) for table, caption in tables if not table.empty]


def scheme(effort: Effort) -> str:
    """The protocol, in a sentence."""
    repeats = f", repeated {effort.n_repeats} times" * (effort.n_repeats > 1)
    return (
        f"Each network was tested in {effort.n_folds} stratified folds of patients{repeats}. A quarter of each "
        f"training set chose among {effort.trials} trial(s) and {effort.restarts} seed(s), and stopped the training. "
        f"The panel averages the networks of the first {effort.n_folds} folds."
    )
