"""The PCM score: cancer or not, from each family's machine, their logistic stack, and copy number."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from sklearn.base import clone

from methylmark import schema
from methylmark.evaluate.characteristics import as_categories
from methylmark.evaluate.cohort import Cohort, Labels, define_cohort, find_patients, rows_labelled
from methylmark.fragments.copy_number import FEWEST_HEALTHY, DepthBins, call_copy_number
from methylmark.fragments.enrichment import GeneSets
from methylmark.fragments.settings import SCAN
from methylmark.io.atomic import PathLike
from methylmark.models.family_stack import PUBLISHED_PCM, FamilyStack
from methylmark.panel.steps.ca19_9 import log_levels
from methylmark.schema import InputError, add_note, find_name
from methylmark.workflows.fragment_scores import fitting
from methylmark.workflows.fragment_scores.detection import Antigen, PcmStudy
from methylmark.workflows.fragment_scores.result import enrich_footprints, evaluate_parts, find_stages
from methylmark.workflows.training import passing_samples

_METHOD = "a rank-sum filter, the LASSO and a tuned SVM per family of features, a logistic stack, and the PCM rule"


def train(
    data: AnnData,
    *,
    label: str,
    case: Labels,
    control: Labels,
    group: str | None = None,
    families: Sequence[str] = (),
    healthy: Labels | None = None,
    drivers: PathLike | None = None,
    ca19_9: str | None = None,
    stage: str | None = None,
    gene_sets: GeneSets | None = None,
    score: str = "pcm",
    preset: str | None = None,
    specificity: float | None = None,
    keep_failed: bool = False,
    leave_out: str | None = None,
    n_folds: int = 5,
    n_repeats: int | None = None,
    random_state: int = 0,
    n_jobs: int | None = -1,
) -> PcmStudy:
    """Train and validate the PCM score.

    Parameters
    ----------
    families
        By default ``ratio``, ``motif``, ``footprint`` and ``cna`` of a scan, and every family of a table.
    healthy
        The label of the samples that make the copy-number baseline, if not all the controls. They need not be controls.
    drivers
        A table of genes, their roles and perhaps their weights, for the CNA Score.
    ca19_9
        The column with CA19-9 in U/mL. It adds a second panel, PCM + log10(CA19-9).
    score
        The panel's score: ``pcm``, or ``logistic`` for the stack's probability.
    preset
        ``published`` takes the paper's weights for the stack and its cutoff of 0.75, where otherwise both are learned.
    leave_out
        A column of cohorts, to test on each in turn in place of cross-validation.
    """
    data = passing_samples(data, keep_failed)
    cohort = define_cohort(data.obs, label=label, case=case, control=control, group=group)
    label = find_name(label, data.obs.columns, what="sample sheet column")
    named = [name for name in families if not (name.casefold() == fitting.CNA and SCAN in data.uns)]
    if families and not named:
        raise InputError("The CNA Score joins a stack of other families. Name one more, such as --family ratio.")
    columns = fitting.choose_families(data, cohort, named)
    depth = _depth_bins(data, drivers, by_default=not families, asked=len(named) < len(families) or bool(healthy))
    is_healthy, others = _baseline(data, cohort, label, healthy, group)
    template = FamilyStack(
        columns,
        max_p={"motif": 0.05},
        depth=depth,
        rule=find_name(score, ("pcm", "logistic"), what="score"),
        formula=fitting.published_formula(preset, PUBLISHED_PCM, list(columns)),
        specificity=specificity,
        random_state=random_state,
    )
    antigen, stages = _antigen(data, cohort, ca19_9), find_stages(data.obs, stage, cohort.samples[cohort.y == 1])
    enrichment = enrich_footprints(data, cohort, gene_sets)
    resampling = {"n_folds": n_folds, "n_repeats": n_repeats, "random_state": random_state}
    planned, protocol = fitting.plan_splits(data, cohort, leave_out, **resampling)
    splits, more_healthy = list(planned.values()), data.X[others]

    def fit(split: int | None) -> FamilyStack:
        rows = np.arange(len(cohort)) if split is None else splits[split][0]
        X, y, patients = data.X[cohort.rows[rows]], cohort.y[rows], cohort.patients[rows]
        return clone(template).fit(X, y, patients, healthy=is_healthy[rows], more_healthy=more_healthy)

    model, models = fitting.fit_all(fit, len(splits), n_jobs)
    tests = [test for _, test in splits]
    scores = [each.scores(data.X[cohort.rows[test]]) for each, test in zip(models, tests, strict=True)]
    evaluation, parts = evaluate_parts(cohort, tests, models, scores)
    settings = {"families": list(columns), "score": template.rule, "preset": preset, "specificity": specificity}
    panel = fitting.freeze(data, cohort, model, name="PCM", method=_METHOD, **settings, **resampling)
    baseline = [*cohort.samples[is_healthy], *data.obs_names[others]]
    return PcmStudy(
        title=f"PCM score: {cohort.case} against {cohort.control}",
        evaluation=evaluation,
        panel=panel,
        protocol=protocol,
        notes=list(data.uns.get(schema.NOTES, [])),
        data=data,
        model=model,
        parts=parts | (antigen.evaluate(cohort, splits, models, scores) if antigen else {}),
        stages=stages,
        left_out=list(planned) if leave_out else [],
        enrichment=enrichment,
        outcome_columns=[label],
        labels=as_categories(data.obs[label].iloc[cohort.rows]),
        copy_number=call_copy_number(data, healthy=baseline) if depth else None,
        antigen=antigen,
        panel_with_ca19_9=antigen.combine(panel, model, cohort.y) if antigen else None,
    )


def _depth_bins(data: AnnData, drivers: PathLike | None, *, by_default: bool, asked: bool) -> DepthBins | None:
    depth = DepthBins.of(data, drivers) if by_default or asked or drivers else None
    if depth is None and (asked or drivers):
        raise InputError("Copy number needs the depth bins of `methylmark fragments`, over 2 Mb or more of autosomes.")
    return depth


def _baseline(
    data: AnnData, cohort: Cohort, label: str, healthy: Labels | None, group: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """Which of the cohort are healthy, and the rows of healthy people outside it, who serve every training set."""
    if healthy is None:
        return cohort.y == 0, np.empty(0, int)
    chosen = rows_labelled(data.obs[label], healthy)
    if chosen[cohort.rows[cohort.y == 1]].any():
        raise InputError("The same label is given as both case and healthy. Name the label of people without cancer.")
    others = np.flatnonzero(chosen & ~pd.Index(find_patients(data.obs, group)).isin(cohort.patients))
    if (count := chosen[cohort.rows].sum() + len(others)) < FEWEST_HEALTHY:
        raise InputError(f"The copy-number baseline needs {FEWEST_HEALTHY} healthy samples or more, and has {count}.")
    return chosen[cohort.rows], others


def _antigen(data: AnnData, cohort: Cohort, ca19_9: str | None) -> Antigen | None:
    if ca19_9 is None:
        return None
    column = find_name(ca19_9, data.obs.columns, what="sample sheet column")
    levels = log_levels(data.obs[column].iloc[cohort.rows])
    if len(set(cohort.y[~np.isnan(levels)])) < 2:
        raise InputError(f"Column {column!r} needs levels of CA19-9 for both cases and controls.")
    if missing := np.isnan(levels).sum():
        add_note(data, f"{missing} samples have no CA19-9, and are left out of the figures that use it.")
    return Antigen(column, levels)
