"""Keep some columns. Parameters: ``indices``, in the order wanted."""

import numpy as np

from methylmark.panel.steps import Batch, Step


def run(step: Step, batch: Batch) -> Batch:
    return batch.with_values(batch.values[:, step.array("indices", np.intp)])
