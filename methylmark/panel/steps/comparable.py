"""Refuse features that were made otherwise than the training samples', and give no call far outside their depth.

Parameters: ``same``, for some columns of ``obs`` the values that the training samples had and the words for them;
``ranges``, for some others the lowest and highest value that gets a call. The values pass through.
"""

import numpy as np

from methylmark.panel.steps import Batch, Step
from methylmark.schema import InputError


def run(step: Step, batch: Batch) -> Batch:
    assert batch.data is not None
    obs = batch.data.obs
    for column, wanted in step.params["same"].items():
        if column not in obs or not obs[column].isin(wanted["values"]).all():
            raise InputError(
                f"This panel needs {wanted['words']}, which these data lack. Give it the reads, with --reference, or "
                "score features with the panel of their own network, under panels/."
            )
    reasons = np.array(batch.details.get("reason", np.full(len(obs), "")), dtype=object)
    for column, (low, high) in step.params["ranges"].items():
        counts = obs[column].to_numpy(float)
        for i in np.flatnonzero((counts < low) | (counts > (high or np.inf))):
            side = "under half the fewest" if counts[i] < low else "over twice the most"
            reasons[i] = reasons[i] or f"{counts[i]:,.0f} {column.replace('_', ' ')} are {side} in any training sample"
    return batch.with_values(batch.values, reason=reasons)
