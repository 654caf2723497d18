"""Report the likeliest tissue of origin. Parameters: ``types``, and ``as_score``.

The child steps give a probability for each type. The batch passes on as it came, or with ``as_score`` becomes the
highest probability.
"""

import numpy as np

from methylmark.panel.steps import Batch, Step, run_steps


def run(step: Step, batch: Batch) -> Batch:
    chances = run_steps(step.children, batch).values
    if chances.shape[1] == 1:  # of two types, a network gives the second's
        chances = np.column_stack([1 - chances, chances])
    best = chances.max(axis=1)
    origin = np.where(np.isnan(best), "", np.array(step.params["types"], dtype=object)[chances.argmax(axis=1)])
    values = best if step.params["as_score"] else batch.values
    return batch.with_values(values, origin_if_cancer=origin, origin_probability=best)
