"""The CNA score of each sample, from its depth in bins.

Parameters, one per bin: the healthy ``mean`` and ``sd``, ``chroms`` and ``balance``, the weight of its oncogenes less
that of its tumour suppressors. A segment adds its balance where that favours a tumour: a gain that is rich in
oncogenes, or a loss that is rich in suppressors. With no ``balance``, the score is the share of bins in segments.
"""

import numpy as np

from methylmark.panel.steps import Batch, Step
from methylmark.stats.segments import find_segments, z_scores


def run(step: Step, batch: Batch) -> Batch:
    mean, sd, chroms = step.array("mean"), step.array("sd"), step.array("chroms", np.intp)
    balance = step.array("balance") if "balance" in step.params else None
    scores = np.zeros(len(batch.values))
    for i, depth in enumerate(batch.values):
        for first, last, direction in find_segments(z_scores(depth, mean, sd), chroms, int(step.params["min_bins"])):
            share = (last + 1 - first) / len(mean)
            scores[i] += share if balance is None else max(direction * balance[first : last + 1].sum(), 0)
    return batch.with_values(scores)
