"""The mean, over the markers that were measured, of how far each lies from ``center`` in its ``direction``.

With ``unclear`` (a low and a high score), a sample between the two gets no call.
"""

import numpy as np

from methylmark.panel.steps import Batch, Step


def run(step: Step, batch: Batch) -> Batch:
    changes = (batch.values - step.array("center")) * step.array("direction")
    measured = (~np.isnan(changes)).sum(axis=1)
    scores = np.where(measured > 0, np.nansum(changes, axis=1) / np.maximum(measured, 1), np.nan).round(6)
    if "unclear" not in step.params:
        return batch.with_values(scores)
    low, high = step.array("unclear")
    reason = f"inconclusive: above healthy tissue (at most {low:g}), but short of a clear tumour ({high:g})"
    return batch.with_values(scores, reason=np.where((scores > low) & (scores < high), reason, ""))
