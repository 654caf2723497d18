"""The genome and epigenome networks, for detection and for the tissue of origin."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from methylmark import schema
from methylmark.evaluate.characteristics import as_categories
from methylmark.evaluate.cohort import Cohort, Labels, define_cohort
from methylmark.evaluate.evaluation import Evaluation
from methylmark.evaluate.metrics import choose_threshold
from methylmark.evaluate.splits import require_patients
from methylmark.evaluate.subgroups import MAX_SUBGROUPS
from methylmark.io.atomic import PathLike
from methylmark.panel.frozen import Panel
from methylmark.workflows.networks import checks
from methylmark.workflows.networks.findings import Findings, Plan, scheme
from methylmark.workflows.networks.freezing import average_step, freeze, origin_step
from methylmark.workflows.networks.inputs import usable_samples
from methylmark.workflows.networks.origin import Origin
from methylmark.workflows.networks.planning import make_plan, provenance
from methylmark.workflows.networks.references import sheet_column, tumor_fractions
from methylmark.workflows.networks.result import NetworkStudy
from methylmark.workflows.networks.tasks import FEWEST_PATIENTS, Task, as_text, cancer_types, stratified_splits
from methylmark.workflows.training import passing_samples

_DETECTED_AT = 0.98
_CONFOUNDERS = ("age", "sex", "gender", "cohort", "batch", "platform", "site", "center", "centre", "fragments")


def train(
    data: AnnData,
    *,
    label: str,
    case: Labels,
    control: Labels,
    group: str | None = None,
    origin: str | None = None,
    stage: str | None = None,
    cohort: str | None = None,
    tumor_fraction: PathLike | None = None,
    specificity: float | None = None,
    keep_failed: bool = False,
    **settings: Any,
) -> NetworkStudy:
    """Train, test and explain the networks.

    Parameters
    ----------
    origin
        The column with each case's cancer type. By default ``cancer_type``, or else the cases' own labels.
    stage, cohort
        The columns by which sensitivity is broken down, and transfer is tested. By default, those of these names.
    tumor_fraction
        A column, or the table of `methylmark.tumor_fraction`, to set the scores against.
    settings
        Those of `methylmark.workflows.networks.planning.make_plan`.
    """
    data = usable_samples(passing_samples(data, keep_failed))
    members = define_cohort(data.obs, label=label, case=case, control=control, group=group)
    require_patients(members, FEWEST_PATIENTS, purpose="training a network")
    choose_threshold(members.y, members.y, specificity=specificity)  # refuses a bad one now, not after the training
    data = data[members.rows].copy()
    plan = make_plan(data, **settings)
    types = sheet_column(data, origin, "cancer_type")
    types = as_text(sheet_column(data, label) if types is None else types).where(members.y == 1)
    groups = _case_groups({"stage": sheet_column(data, stage, "stage"), "type": types}, members)
    cohorts, fractions = sheet_column(data, cohort, "cohort"), tumor_fractions(data, tumor_fraction)
    detecting, locating = _tasks(plan, members, types)

    def measure(task: Task, scores: Any) -> dict[str, float]:
        return checks.detection_row(task.detection(scores, specificity))

    shown_as = np.where(members.y == 1, types.fillna(members.case), members.control)
    found = Findings.of(plan, detecting, measure, groups=shown_as, target=np.ones_like(members.y))
    models = {name: detecting.detection(scores, specificity) for name, scores in found.scores.items()}
    evaluation = next(iter(models.values()))
    located = Origin.of(plan, locating, _detected(evaluation)) if locating else None
    transfer = pd.DataFrame()
    if cohorts is not None:
        transfer = checks.transfer(data, as_text(cohorts), plan.inputs, detecting, plan.effort, measure)
    panel = partial(_panel, plan, members, found, located, specificity)
    return NetworkStudy(
        title="Networks for cancer in plasma",
        evaluation=evaluation,
        panel=panel(list(plan.inputs), evaluation),
        protocol=scheme(plan.effort),
        notes=list(data.uns.get(schema.NOTES, [])),
        models=models,
        detection=found,
        tissue_of_origin=located,
        single_panels={name: panel([name], models[name]) for name in plan.inputs if len(plan.inputs) > 1},
        groups=groups,
        tumor_fractions=fractions,
        transfer=transfer,
        sheet=data.obs.loc[:, data.obs.columns.str.casefold().isin(_CONFOUNDERS)],
    )


def _case_groups(columns: dict[str, pd.Series | None], members: Cohort) -> dict[str, pd.Series]:
    groups = {by: as_categories(own[members.y == 1]) for by, own in columns.items() if own is not None}
    for own in groups.values():
        if own.nunique() > MAX_SUBGROUPS:
            raise schema.InputError(f"{own.name!r} has {own.nunique():,} groups; the limit is {MAX_SUBGROUPS}.")
    return {by: own for by, own in groups.items() if own.nunique() > 1}


def _tasks(plan: Plan, members: Cohort, types: pd.Series) -> tuple[Task, Task | None]:
    effort = plan.effort
    names, codes = cancer_types(plan.data, types, members.patients, effort.min_per_type)
    strata = np.where(members.y == 1, codes + 2, 0)
    splits = stratified_splits(strata, members.patients, effort.n_folds, effort.n_repeats, effort.random_state)
    detecting = Task.of([members.control, members.case], members.y, members.samples, members.patients, splits)
    return detecting, Task.of(names, codes, members.samples, members.patients, splits) if len(names) > 1 else None


def _threshold(evaluation: Evaluation, specificity: float | None) -> float:
    scored = evaluation.predictions
    return choose_threshold(scored["is_case"].to_numpy(), scored["score"].to_numpy(), specificity=specificity)


def _detected(evaluation: Evaluation) -> frozenset[str]:
    means = evaluation.predictions.groupby("sample")[["is_case", "score"]].mean()
    threshold = choose_threshold(means["is_case"].to_numpy(), means["score"].to_numpy(), specificity=_DETECTED_AT)
    return frozenset(means.index[means["score"] >= threshold])


def _panel(
    plan: Plan,
    members: Cohort,
    found: Findings,
    located: Origin | None,
    specificity: float | None,
    networks: list[str],
    evaluation: Evaluation,
) -> Panel:
    inputs = {name: plan.inputs[name] for name in networks}
    steps = [average_step(inputs, found.frozen, report=True)]
    if located:
        steps.insert(0, origin_step(located.evaluation.types, inputs, located.findings.frozen, alone=False))
    return freeze(
        plan.data,
        inputs,
        steps,
        _threshold(evaluation, specificity),
        name=f"{' and '.join(networks)} network{'s' * (len(networks) > 1)}",
        case=members.case,
        control=members.control,
        provenance=provenance(plan, "Detection of cancer", members.patients),
    )
