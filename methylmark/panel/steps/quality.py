"""Give no call to a sample that fails a quality gate, or that lacks most of a family of features.

Parameters: ``gates``, the limits by name; ``families``, and ``family_of``, each column's place among them.
"""

import numpy as np

from methylmark.fragments.quality import Gates
from methylmark.panel.steps import Batch, Step

_FEWEST_OBSERVED = 0.5


def run(step: Step, batch: Batch) -> Batch:
    reasons = np.full(len(batch.values), "", dtype=object)
    family_of = step.array("family_of", np.intp)
    for number, family in enumerate(step.params["families"]):
        observed = 1 - np.isnan(batch.values[:, family_of == number]).mean(axis=1)
        reasons[observed < _FEWEST_OBSERVED] = f"most of the {family} features were not measured"
    if step.params["gates"] and batch.data is not None:
        failed = Gates(**step.params["gates"]).reasons(batch.data.obs)
        reasons = np.where(failed == "", reasons, failed)
    return batch.with_values(batch.values, reason=reasons)
