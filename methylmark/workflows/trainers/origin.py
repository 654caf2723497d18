"""The tissue of origin alone, for cancers that are already known: from plasma, or from tumours' mutation spectra."""

from typing import Any

import numpy as np
from anndata import AnnData

from methylmark import schema
from methylmark.evaluate.cohort import Labels, find_patients
from methylmark.schema import InputError, find_name, listed
from methylmark.workflows.networks.findings import scheme
from methylmark.workflows.networks.freezing import freeze, origin_step
from methylmark.workflows.networks.inputs import usable_samples
from methylmark.workflows.networks.origin import Origin, OriginStudy
from methylmark.workflows.networks.planning import make_plan, provenance
from methylmark.workflows.networks.tasks import Task, as_text, cancer_types, stratified_splits
from methylmark.workflows.training import passing_samples


def train(
    data: AnnData,
    *,
    label: str,
    case: Labels | None = None,
    control: Labels | None = None,
    group: str | None = None,
    keep_failed: bool = False,
    **settings: Any,
) -> OriginStudy:
    """Train networks to tell apart the types in the column `label`: those of `case`, or all but those of `control`.

    The `settings` are those of `methylmark.workflows.networks.planning.make_plan`.
    """
    data = usable_samples(passing_samples(data, keep_failed))
    labels = as_text(data.obs[find_name(label, data.obs.columns, what="sample sheet column")])
    known = list(labels.dropna().unique())
    wanted, unwanted = ([find_name(str(n), known, what="label") for n in listed(names)] for names in (case, control))
    chosen = (labels.isin(wanted or known) & ~labels.isin(unwanted)).to_numpy()
    plan = make_plan(data[chosen].copy(), **settings)
    effort, patients = plan.effort, find_patients(plan.data.obs, group)
    types, codes = cancer_types(plan.data, labels[chosen], patients, effort.min_per_type)
    if len(types) < 2:
        raise InputError(f"The tissue of origin needs two types or more with {effort.min_per_type} patients each.")
    splits = stratified_splits(codes, patients, effort.n_folds, effort.n_repeats, effort.random_state)
    origin = Origin.of(plan, Task.of(types, codes, np.asarray(plan.data.obs_names, dtype=object), patients, splits))
    steps = [origin_step(types, plan.inputs, origin.findings.frozen, alone=True)]
    about = {"name": "tissue of origin", "provenance": provenance(plan, "Tissue of origin", patients)}
    return OriginStudy(
        origin=origin,
        panel=freeze(plan.data, plan.inputs, steps, 0.0, **about),
        protocol=scheme(effort),
        notes=list(plan.data.uns.get(schema.NOTES, [])),
    )
