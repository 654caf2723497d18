"""Fill missing values from a sample's other columns. Parameters: ``values``, one per column, and ``columns``.

Each child predicts one of ``columns``, from samples whose gaps hold ``values``. Other columns' gaps keep those.
"""

import numpy as np

from methylmark.panel.steps import Batch, Step, score


def run(step: Step, batch: Batch) -> Batch:
    missing = np.isnan(batch.values)
    rough = np.where(missing, step.array("values"), batch.values)
    filled = rough.copy()
    for column, child in zip(step.array("columns", np.intp), step.children, strict=True):
        if (rows := missing[:, column]).any():
            filled[rows, column] = score([child], rough[rows])
    return batch.with_values(filled)
