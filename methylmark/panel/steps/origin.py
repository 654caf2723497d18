"""Report the likeliest tissue of origin. Parameters: ``types``, and ``alone``, for a panel that does nothing else.

The child steps give a probability for each type. The values pass through or, ``alone``, become the highest one.
"""

import numpy as np

from methylmark.io.unfit import unfit_reasons
from methylmark.panel.steps import Batch, Step, run_steps

_NO_DETECTION = "this panel names the tissue of origin, and does not detect cancer"


def run(step: Step, batch: Batch) -> Batch:
    chances = run_steps(step.children, batch).values
    if chances.shape[1] == 1:  # of two types, a network gives the second's
        chances = np.column_stack([1 - chances, chances])
    reasons = np.array(batch.details.get("reason", np.full(len(chances), "")), dtype=object)
    refused = reasons != ""
    if batch.data is not None:
        refused |= unfit_reasons(batch.data) != ""
    best = np.where(refused, np.nan, chances.max(axis=1))
    origin = np.where(np.isnan(best), "", np.array(step.params["types"], dtype=object)[chances.argmax(axis=1)])
    named = batch.with_values(batch.values, origin_if_cancer=origin, origin_probability=best)
    if not step.params["alone"]:
        return named
    return named.with_values(best, reason=np.where(np.isnan(best), reasons, _NO_DETECTION))
