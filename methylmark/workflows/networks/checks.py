"""Would the result hold at lower depth, in another cohort, or without the references?"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData

from methylmark.evaluate.evaluation import Evaluation
from methylmark.evaluate.screening import with_interval
from methylmark.schema import add_note, some_of
from methylmark.variants.features import LOWER_DEPTHS
from methylmark.workflows.networks.fitting import CrossFit, Effort, Job, fit_all, with_combined
from methylmark.workflows.networks.inputs import Input, thinned_inputs
from methylmark.workflows.networks.tasks import FEWEST_PATIENTS, Scores, Task

MAX_COHORTS = 20

Measure = Callable[[Task, list[Scores]], dict[str, float]]  # from a task's scores to a row of a table


def detection_row(evaluation: Evaluation) -> dict[str, float]:
    """The AUC, and the rates at the thresholds that training chose."""
    row: dict[str, float] = {}
    for name in ("auc", "sensitivity", "specificity"):
        row |= with_interval(name, getattr(evaluation, name), getattr(evaluation, f"{name}_ci"))
    return row


def at_lower_depth(
    data: AnnData, inputs: dict[str, Input], task: Task, fits: dict[str, CrossFit], measure: Measure
) -> pd.DataFrame:
    """Each fold's networks, as trained, on a share of the fragments of their test samples."""
    called = [float(key.removeprefix("depth_")) for key in data.obsm if key.startswith("depth_")]
    by_share = {1.0: {name: fits[name].scores for name in inputs}}
    for share in sorted(called or LOWER_DEPTHS, reverse=True):
        thinned = thinned_inputs(data, inputs, share)
        by_share[share] = {name: _rescored(task, fits[name], source) for name, source in thinned.items()}
    rows = [
        {"model": name, "share_of_fragments": share} | measure(task, own)
        for share, scores in by_share.items()
        for name, own in with_combined(scores).items()
    ]
    return pd.DataFrame(rows if any(list(by_share.values())[1:]) else [])


def ablations(
    ablated: dict[tuple[str, str], Input], task: Task, fits: dict[str, CrossFit], effort: Effort, measure: Measure
) -> pd.DataFrame:
    """Each network retrained on a changed input, with the settings that its own fold's search found."""
    jobs = {
        key: Job(source, task, [effort.like(model, source) for model in fits[key[0]].models])
        for key, source in ablated.items()
    }
    fitted = {(name, "whole"): fits[name] for name, _ in ablated} | fit_all(jobs, effort)
    rows = [{"model": name, "input": what} | measure(task, fit.scores) for (name, what), fit in fitted.items()]
    return pd.DataFrame(sorted(rows, key=lambda row: list(fits).index(str(row["model"]))))


def transfer(
    data: AnnData, cohorts: pd.Series, inputs: dict[str, Input], task: Task, effort: Effort, measure: Measure
) -> pd.DataFrame:
    """Networks searched and trained on each cohort alone, on every other cohort's own patients."""
    members = {name: np.flatnonzero(cohorts == name) for name in cohorts.dropna().unique()}
    large = [name for name, rows in members.items() if _fewest_patients(task, rows) >= FEWEST_PATIENTS][:MAX_COHORTS]
    if len(members) < 2:
        return pd.DataFrame()
    if untrained := [name for name in members if name not in large]:
        limits = f"{FEWEST_PATIENTS} cases and as many controls, and {MAX_COHORTS} cohorts at most are used"
        add_note(data, f"Transfer was not trained on {some_of(untrained)}: a cohort needs {limits}.")
    jobs: dict[tuple[str, str], Job] = {}
    for cohort in large:
        unseen = np.flatnonzero(~np.isin(task.patients, task.patients[members[cohort]]))
        own = replace(task, splits=[(members[cohort], unseen)])
        jobs |= {(cohort, name): Job.of(source, own, effort.network(source)) for name, source in inputs.items()}
    fits, rows = fit_all(jobs, effort), []
    for cohort in large:
        ((train, unseen),) = jobs[cohort, next(iter(inputs))].task.splits
        scores = with_combined({name: fits[cohort, name].scores for name in inputs})
        for other, inside in ((other, np.isin(unseen, members[other])) for other in members):
            for name, (own_scores,) in scores.items() if _fewest_patients(task, unseen[inside]) else ():
                tested = replace(task, splits=[(train, unseen[inside])])
                row = measure(tested, [own_scores._replace(test=own_scores.test[inside])])
                rows.append({"trained_on": cohort, "tested_on": other, "model": name} | row)
    return pd.DataFrame(rows)


def _rescored(task: Task, fit: CrossFit, source: Input) -> list[Scores]:
    return [
        scores._replace(test=model.predict_proba(source.X[test])) if len(test) else scores
        for (_, test), model, scores in zip(task.splits, *fit, strict=True)
    ]


def _fewest_patients(task: Task, rows: np.ndarray) -> int:
    return min(len(set(task.patients[rows[task.y[rows] == code]])) for code in range(len(task.classes)))
