"""Naive Bayes. Parameters: ``prior``, the log odds of a case, and a density for ``case`` and for ``control``.

A density has ``centers`` (any number x columns) and ``widths`` (one per column): the mean of normal curves at those
centres. One centre makes it Gaussian.
"""

from typing import Any

import numpy as np
from scipy.special import expit

from methylmark.panel.steps import Batch, Step
from methylmark.panel.weights import decode_array


def run(step: Step, batch: Batch) -> Batch:
    case, control = (_log_density(step.params[side], batch.values) for side in ("case", "control"))
    return batch.with_values(expit(step.array("prior") + case - control))


def _log_density(density: dict[str, Any], values: np.ndarray) -> np.ndarray:
    centers, widths = (decode_array(density[name], np.float64) for name in ("centers", "widths"))
    total = np.zeros(len(values))
    for column, width in enumerate(widths):
        distances = ((values[:, column, None] - centers[:, column]) / width) ** 2 / 2
        nearest = distances.min(axis=1)
        total += np.log(np.exp(nearest[:, None] - distances).mean(axis=1) / width) - nearest
    return total
