"""Fill missing values. Parameters: ``values``, one per column."""

import numpy as np

from methylmark.panel.steps import Batch, Step


def run(step: Step, batch: Batch) -> Batch:
    return batch.with_values(np.where(np.isnan(batch.values), step.array("values"), batch.values))
