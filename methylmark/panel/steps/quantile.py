"""Quantile-normalise some columns, sample by sample. Parameters: their ``indices``, and the ``reference``."""

import numpy as np

from methylmark.panel.steps import Batch, Step
from methylmark.preprocess.quantiles import quantile_normalize


def run(step: Step, batch: Batch) -> Batch:
    indices, values = step.array("indices", np.intp), batch.values.copy()
    values[:, indices] = quantile_normalize(values[:, indices].astype(np.float32), step.array("reference", np.float32))
    return batch.with_values(values)
