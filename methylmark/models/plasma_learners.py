"""How each scorer of plasma is fitted to some of a lab's samples."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import msgspec
import numpy as np
import pandas as pd
from anndata import AnnData

from methylmark import schema
from methylmark.evaluate.cohort import Cohort
from methylmark.models.plasma import TUMOR_SD
from methylmark.models.plasma_background import BackgroundLearner
from methylmark.panel.forms import table_form
from methylmark.panel.frozen import Panel
from methylmark.panel.parts import Marker, Scorer
from methylmark.panel.plasma.layout import lay_out
from methylmark.panel.plasma.model import PlasmaModel
from methylmark.panel.plasma.samples import plasma_samples
from methylmark.panel.plasma.scorers import UNCALIBRATED_THRESHOLD, mixture_scorer, model_of, ranking_scorer
from methylmark.panel.prediction import locate, m_values_at, values_at
from methylmark.panel.steps import Step
from methylmark.schema import InputError, Kind


@dataclass(frozen=True)
class Learner:
    """`fit` takes the positions of the training samples, and gives a scorer whose threshold is yet to be set."""

    method: str
    fit: Callable[[np.ndarray], Scorer]
    lowest_threshold: float = -math.inf
    lowest_with_few_controls: float = -math.inf


def learners_for(
    panel: Panel,
    data: AnnData,
    cohort: Cohort,
    *,
    svm: str | None = None,
    max_ruled_out: float | None = None,
    random_state: int = 0,
) -> list[Learner]:
    """The scorers that these data can calibrate, with the default for them first."""
    kind = data.uns.get(schema.KIND, "array")
    methods: list[Kind] = ["reads", "counts"] if kind == "reads" else ["counts"] if kind == "counts" else []
    learners = [mixture_learner(panel, data, cohort, method, max_ruled_out) for method in methods]
    learners = learners or [table_learner(panel, data, cohort)]
    return [*learners, svm_learner(panel, data, cohort, svm, random_state)] if svm else learners


def mixture_learner(
    panel: Panel, data: AnnData, cohort: Cohort, method: Kind, max_ruled_out: float | None = None
) -> Learner:
    """The scorer of ``counts`` or ``reads``. A case always needs evidence for a tumour, however clean the controls."""
    samples = plasma_samples(data, with_calls=method == "reads")
    loci = lay_out(panel.markers, panel.regions, genome=samples[0].genome)
    known = model_of(panel.scorers)
    start = PlasmaModel(loci, known.tumor_sd if known else TUMOR_SD)
    background = BackgroundLearner.of(start, samples)

    def fit(rows: np.ndarray) -> Scorer:
        return mixture_scorer(background.learn(rows[cohort.y[rows] == 0], max_ruled_out), method)

    return Learner(method, fit, 0.0, UNCALIBRATED_THRESHOLD)


def table_learner(panel: Panel, data: AnnData, cohort: Cohort) -> Learner:
    """The mean change from the controls' betas, for tables in the form of these."""
    betas, kind, form = (
        marker_betas(panel.markers, data),
        data.uns.get(schema.KIND, "array"),
        table_form(data, panel.markers),
    )

    def fit(rows: np.ndarray) -> Scorer:
        means = betas.iloc[rows[cohort.y[rows] == 0]].mean().dropna().round(5)
        if means.empty:
            raise InputError(f"The controls have no value for any of the panel's markers ({schema.some_of(betas)}).")
        return msgspec.structs.replace(ranking_scorer(panel.markers, means.to_dict(), kind), form=form)

    return Learner("mean", fit)


def svm_learner(panel: Panel, data: AnnData, cohort: Cohort, svm: str, random_state: int) -> Learner:
    """The paper's SVM on the M-values of the panel's own CpGs. It learns from cases too."""
    from methylmark.models.plasma_svm import svm_steps  # scikit-learn takes a second to import

    probes = [marker.id for marker in panel.markers if marker.modality == "methylation"]
    values = m_values_at(data, locate(data.var, probes, panel.markers))
    measured = ~np.isnan(values).all(axis=0)
    if not measured.any():
        raise InputError("The SVM needs the panel's own CpGs, and these samples have none of them.")
    columns, kind = (
        [probe for probe, has in zip(probes, measured, strict=True) if has],
        data.uns.get(schema.KIND, "array"),
    )
    form = table_form(data, panel.markers)

    def fit(rows: np.ndarray) -> Scorer:
        steps = [
            Step("m_values"),
            *svm_steps(values[rows][:, measured], cohort.take(rows), svm=svm, random_state=random_state),
        ]
        taken: Kind = "counts" if kind == "reads" else kind
        return Scorer(taken, "omics", steps, None, specimen="plasma", columns=columns, method="svm", form=form)

    return Learner("svm", fit)


def marker_betas(markers: list[Marker], data: AnnData) -> pd.DataFrame:
    """Samples x the methylation markers."""
    probes = [marker.id for marker in markers if marker.modality == "methylation"]
    return pd.DataFrame(values_at(data, locate(data.var, probes, markers)), index=data.obs_names, columns=probes)
