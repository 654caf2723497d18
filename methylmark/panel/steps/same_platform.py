"""Give no call where expression is not on the training samples' scale, so that the model's cuts mean nothing.

Parameters: the ``indices`` of the transcripts, with the ``low`` and ``high`` of each in training; and ``library``,
for counts, the genes that held most reads. The values pass through.
"""

import numpy as np

from methylmark.panel.steps import Batch, Step

_MARGIN = 1.0  # log2 units past the training range
_LEAST_OF_LIBRARY = 0.8


def run(step: Step, batch: Batch) -> Batch:
    values = batch.values[:, step.array("indices", np.intp)]
    outside = (values < step.array("low") - _MARGIN) | (values > step.array("high") + _MARGIN)
    reasons = np.full(len(values), "", dtype=object)
    reasons[2 * outside.sum(axis=1) > (~np.isnan(values)).sum(axis=1)] = (
        "most transcripts lie far outside their training range, as on another platform; see `methylmark refit`"
    )
    library = step.params["library"]
    if batch.data is not None and batch.data.var_names.isin(library).sum() < _LEAST_OF_LIBRARY * len(library):
        reasons[:] = "the counts lack genes that held most reads in training; counts per million need the whole table"
    return batch.with_values(batch.values, reason=reasons)
