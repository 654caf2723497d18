"""A radial support vector machine. Parameters: ``vectors``, their ``weights``, ``intercept`` and ``gamma``."""

import numpy as np

from methylmark.panel.steps import Batch, Step


def run(step: Step, batch: Batch) -> Batch:
    values = batch.values
    vectors = step.array("vectors").reshape(-1, values.shape[1])
    distances = (values**2).sum(axis=1)[:, None] - 2 * values @ vectors.T + (vectors**2).sum(axis=1)
    kernel = np.exp(-step.array("gamma") * np.maximum(distances, 0))
    return batch.with_values(kernel @ step.array("weights") + step.array("intercept"))
