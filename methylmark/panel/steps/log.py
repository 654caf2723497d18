"""Natural logarithms of some columns. Parameters: ``floors``, one per column.

A smaller value counts as the floor. A floor of 0 leaves its column as it is.
"""

import numpy as np

from methylmark.panel.steps import Batch, Step


def run(step: Step, batch: Batch) -> Batch:
    floors, values = step.array("floors"), batch.values.copy()
    values[:, floors > 0] = np.log(np.maximum(values[:, floors > 0], floors[floors > 0]))
    return batch.with_values(values)
