"""Fitting a new model on a panel's features."""

from typing import Any

import numpy as np
from anndata import AnnData

from methylmark import schema
from methylmark.evaluate.cohort import Labels
from methylmark.evaluate.evaluation import Fold, evaluate_folds
from methylmark.evaluate.splits import outer_splits
from methylmark.io.atomic import PathLike
from methylmark.panel.frozen import Panel
from methylmark.panel.loading import load_panel
from methylmark.panel.prediction import locate
from methylmark.panel.provenance import were_seen
from methylmark.parallel import progress
from methylmark.schema import InputError, some_of
from methylmark.workflows.discovery import configured_estimator
from methylmark.workflows.omics_cohort import OmicsCohort
from methylmark.workflows.study import Study


def refit(
    panel: Panel | PathLike,
    data: AnnData,
    *,
    label: str,
    case: Labels,
    control: Labels,
    group: str | None = None,
    n_folds: int = 5,
    n_repeats: int | None = None,
    **settings: Any,
) -> Study:
    """Fit and cross-validate a forest on those features of a panel or site list that `data` has.

    The result is labelled optimistic if any of these samples or patients helped to select the features. `settings`
    are those of `discover`, of which the forest's and the threshold's apply.
    """
    panel, estimator = load_panel(panel), configured_estimator(settings)
    found, absent = _panel_data(panel, data)
    inputs = OmicsCohort.prepare(found, label=label, case=case, control=control, group=group)
    cohort, columns = inputs.cohort, np.arange(found.n_vars)

    folds = []
    splits = outer_splits(cohort, n_folds=n_folds, n_repeats=n_repeats, random_state=estimator.random_state)
    for train, test in progress(splits, "Cross-validating"):
        signature = estimator.fit_signature(inputs.matrix, cohort.take(train), columns)
        folds.append(Fold(test, signature.scores(inputs.matrix.values.T[test]), signature.threshold))
    selected_on = panel.provenance.get("selected_on", [])
    reused = were_seen(cohort.samples, selected_on) | were_seen(cohort.patients, selected_on)
    evaluation = evaluate_folds(cohort, folds, optimistic=bool(reused.any()))

    provenance = inputs.provenance(method="random forest on a given panel", evaluation=evaluation.summary())
    provenance |= {"source_panel": panel.name, "selected_on": selected_on}
    members = {region.name: _members(region.name, panel, found) for region in panel.regions}
    regions = [(region, members[region.name]) for region in panel.regions if len(members[region.name])]
    signature = estimator.fit_signature(inputs.matrix, cohort, columns)
    notes = list(data.uns.get(schema.NOTES, []))
    if absent:
        notes.append(f"The data lack {len(absent)} of the panel's features, which were left out: {some_of(absent)}.")
    if reused.any():
        notes.append(f"{reused.sum()} of these samples, or their patients, helped to select the panel's features.")
    return Study(
        title=f"Panel {panel.name!r} refitted for {cohort.case} against {cohort.control}",
        evaluation=evaluation,
        panel=inputs.freeze(signature, name=panel.name, provenance=provenance, regions=regions),
        protocol=f"The features were fixed, and the model was fitted anew in each of {len(splits)} splits.",
        notes=notes,
    )


def _panel_data(panel: Panel, data: AnnData) -> tuple[AnnData, list[str]]:
    """The data's columns for the panel, under the panel's ids and with its positions, and the ids that it lacks."""
    columns = locate(data.var, panel.features, panel.markers)
    if (columns < 0).all():
        raise InputError(f"The data have none of the panel's features ({some_of(panel.features)}).")
    markers = [marker for marker, column in zip(panel.markers, columns, strict=True) if column >= 0]
    found = data[:, columns[columns >= 0]].copy()
    found.var_names = [marker.id for marker in markers]
    for build in {build for marker in markers for build in marker.positions}:
        chroms, positions = zip(*(marker.positions.get(build, ("", -1)) for marker in markers), strict=True)
        found.var[schema.chrom_key(build)], found.var[schema.position_key(build)] = chroms, positions
    if any(marker.gene for marker in markers):
        found.var[schema.GENE] = [marker.gene for marker in markers]
    return found, [name for name, column in zip(panel.features, columns, strict=True) if column < 0]


def _members(region: str, panel: Panel, found: AnnData) -> np.ndarray:
    return np.flatnonzero(found.var_names.isin([marker.id for marker in panel.markers if marker.region == region]))
