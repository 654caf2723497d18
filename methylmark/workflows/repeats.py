"""Keeping a sample and its unmarked repeats in one fold, where each would give the other's label away."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from methylmark import schema
from methylmark.evaluate.cohort import find_patients
from methylmark.preprocess.replicates import replicate_pairs


def with_repeats_grouped(datasets: Sequence[AnnData], group: str | None) -> list[AnnData]:
    """Datasets of the same samples, in which near copies share a ``patient``. A stated `group` is taken as it is."""
    if group:
        return list(datasets)
    samples = datasets[0].obs_names
    codes, patients = pd.factorize(find_patients(datasets[0].obs))
    pairs = np.unique(np.vstack([replicate_pairs(data) for data in datasets]), axis=0)
    pairs = pairs[codes[pairs[:, 0]] != codes[pairs[:, 1]]]
    if not len(pairs):
        return list(datasets)
    _, joined = connected_components(coo_array((np.ones(len(pairs)), tuple(codes[pairs].T)), (len(patients),) * 2))
    merged = pd.Series(patients).groupby(joined).transform("first").to_numpy()[codes]
    note = (
        "These samples look like repeats of one another, and count as one patient: "
        f"{schema.some_of(' and '.join(samples[pair]) for pair in pairs)}. To name the patients yourself, pass --group."
    )
    schema.log.warning(note)
    return [_with_patients(data, merged, note) for data in datasets]


def _with_patients(data: AnnData, patients: np.ndarray, note: str) -> AnnData:
    obs = data.obs.drop(columns=schema.PATIENT, errors="ignore")
    obs.insert(0, schema.PATIENT, patients)
    layers = {name: layer for name, layer in data.layers.items() if name is not None}
    uns = dict(data.uns) | {schema.NOTES: [*data.uns.get(schema.NOTES, []), note]}
    return AnnData(data.X, obs=obs, var=data.var, uns=uns, layers=layers)
