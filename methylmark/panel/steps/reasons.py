"""Name what raises each sample's odds most under a linear model, as ``main_reasons``. The values pass through.

Parameters: ``weights``, ``baseline`` and ``labels``, one of each per column; ``quantities``, the columns whose value
is worth showing; and ``carry``, columns of ``obs`` to repeat in the output.
"""

import numpy as np
import pandas as pd

from methylmark.io.unfit import unfit_reasons
from methylmark.panel.steps import Batch, Step

_REASONS = 3
_LEAST_FACTOR = 1.1


def run(step: Step, batch: Batch) -> Batch:
    weights, baseline = step.array("weights"), step.array("baseline")
    raised = np.nan_to_num(batch.values - baseline, copy=False)
    raised *= weights
    obs = pd.DataFrame() if batch.data is None else batch.data.obs
    if batch.data is not None:
        raised[unfit_reasons(batch.data) != ""] = 0

    def describe(column: int, value: float) -> str:
        shown = f" {value:g}" * (column in step.params["quantities"])
        return f"{step.params['labels'][column]}{shown} (x{np.exp(weights[column] * (value - baseline[column])):.1f})"

    text = np.full(len(raised), "", dtype=object)
    for rank in range(_REASONS):
        best = raised.argmax(axis=1)
        rows = np.flatnonzero(raised[np.arange(len(raised)), best] >= np.log(_LEAST_FACTOR))
        # A million patients have only a few hundred distinct pairs of column and value.
        which, pairs = pd.factorize(best[rows] + 1j * batch.values[rows, best[rows]])
        phrases = ["; " * bool(rank) + describe(int(pair.real), pair.imag) for pair in pairs]
        text[rows] += np.array(phrases, dtype=object)[which]
        raised[rows, best[rows]] = 0
    carried = {name: obs[name].to_numpy() for name in step.params["carry"] if name in obs}
    return batch.with_values(batch.values, main_reasons=text, **carried)
