"""The permutation test of a discovery's whole chain."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from methylmark.evaluate.metrics import auc
from methylmark.evaluate.shuffling import PermutationTest, first_round, shuffled_labels
from methylmark.evaluate.splits import Split
from methylmark.models.stepwise import StepwiseForest
from methylmark.parallel import progress
from methylmark.regions import FeatureMap
from methylmark.schema import InputError
from methylmark.workflows.discovery_result import Discovery
from methylmark.workflows.omics_cohort import OmicsCohort
from methylmark.workflows.scheduling import connect, for_workers

MAX_PERMUTATIONS = 10_000


def permutation_test(
    discovery: Discovery, *, n_permutations: int = 99, scheduler: Any = None, n_jobs: int | None = -1
) -> Discovery:
    """Ask how often shuffled labels do as well, with ranking, pruning, the sweep and the regions all repeated.

    Each shuffle costs one repeat of the outer folds. `scheduler` is a Dask scheduler's address, cluster or client.

    Returns
    -------
    Discovery
        The discovery, with the test as its ``permutation``, and in its summary and report.
    """
    if not 1 <= n_permutations <= MAX_PERMUTATIONS:
        raise InputError(f"The number of permutations must be from 1 to {MAX_PERMUTATIONS:,}.")
    splits, chain = first_round(discovery.splits), clone(discovery.estimator).set_params(n_jobs=1)
    labellings = shuffled_labels(discovery.inputs.cohort, splits, n_permutations, random_state=chain.random_state)
    calls = {(i, j): (0, (chain, y, split)) for i, y in enumerate(labellings) for j, split in enumerate(splits)}
    shared = [(for_workers(discovery.inputs), discovery.feature_map)]
    aucs = np.empty((n_permutations, len(splits)))
    with connect(scheduler, n_jobs) as workers:
        finished = workers.run(_fold_auc, shared, calls, releases_gil=chain.classifier is None)
        for place, value in progress(finished, "Shuffled labels", total=len(calls)):
            aucs[place] = value
    observed = float(discovery.folds["auc"][: len(splits)].mean())
    return replace(discovery, permutation=PermutationTest(observed, aucs.mean(axis=1), len(splits)))


def _fold_auc(
    shared: tuple[OmicsCohort, FeatureMap | None], chain: StepwiseForest, y: np.ndarray, split: Split
) -> float:
    (inputs, feature_map), (train, test) = shared, split
    matrix = inputs.matrix_for(train)
    model = clone(chain).fit_matrix(matrix, replace(inputs.cohort, y=y).take(train), feature_map)
    return auc(y[test], model.signature_.fold(matrix, test).scores)
