"""Simulated expression arrays for the patients of a simulated methylation study, with known truth."""

import numpy as np
import pandas as pd
from anndata import AnnData

from methylmark import schema
from methylmark.schema import InputError, find_name

_PREFIXES = {"mrna": "SIMT", "mirna": "sim-miR-"}
_N_FACTORS = 5


def expression_cohort(
    tissue: AnnData,
    modality: str = "mrna",
    *,
    n_features: int = 2000,
    n_planted: int = 20,
    effect: float = 2.0,
    population: int = 0,
    random_state: int = 0,
) -> AnnData:
    """Simulate log2 expression for the samples of a `tissue_cohort`.

    Shared factors correlate the transcripts. Inflammation shifts 5% of them in pancreatitis and around tumours alike.
    `n_planted` others change by `effect` (log2) in a pure tumour, so by less in a sample of lower purity. ``var`` has
    that truth, as ``planted``. `population` seeds the transcripts, and `random_state` the patients' values.
    """
    modality = find_name(modality, _PREFIXES, what="expression modality")
    if n_planted > n_features:
        raise InputError(f"{n_planted} planted transcripts need as many features, or more.")
    stream = list(_PREFIXES).index(modality) + 2
    truth, rng = (
        np.random.default_rng([population, stream]),
        np.random.default_rng([population, stream, 1, random_state]),
    )
    planted = truth.permutation(n_features) < n_planted
    loadings = [
        *truth.normal(0, 0.4, (_N_FACTORS, n_features)) * (truth.random((_N_FACTORS, n_features)) < 0.3),
        truth.normal(0, 1.2, n_features) * (truth.random(n_features) < 0.05) * ~planted,
        truth.choice([-effect, effect], n_features) * planted,
    ]
    inflammation = rng.uniform(0.3, 1, tissue.n_obs) * (tissue.obs["diagnosis"] != "healthy")
    factors = np.column_stack([rng.standard_normal((tissue.n_obs, _N_FACTORS)), inflammation, tissue.obs["purity"]])
    values = truth.normal(8, 1.5, n_features) + factors @ loadings + rng.normal(0, 0.8, (tissue.n_obs, n_features))
    var = pd.DataFrame({"planted": planted}, index=[f"{_PREFIXES[modality]}{i + 1}" for i in range(n_features)])
    uns = {schema.KIND: "array", schema.MODALITY: modality, schema.SCALE: "log2", schema.SPECIMEN: "tissue"}
    return AnnData(values.astype(np.float32), obs=tissue.obs.copy(), var=var, uns=uns | {schema.SIMULATED: True})
