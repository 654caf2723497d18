"""A random forest: the mean, over trees, of the share of cases in the leaf that a sample reaches.

Parameters: ``roots``, a node per tree, and three lists with an entry per node. ``feature`` is the column that it
splits, or -1 in a leaf. ``value`` is its cut, or a leaf's share. Samples at or below the cut go to node ``left``,
and the rest to ``left + 1``.
"""

import numpy as np

from methylmark.panel.steps import Batch, Step

VOTE_UNIT = 1 << 30  # votes are summed as integers, so that neither order nor rounding breaks a true tie

_WALKS = 1 << 18  # sample-tree pairs in memory at once


def run(step: Step, batch: Batch) -> Batch:
    roots, feature, left = (step.array(name, np.intp) for name in ("roots", "feature", "left"))
    value = step.array("value")
    if not len(roots) or ((feature >= 0) & (left <= np.arange(len(left)))).any():
        raise ValueError("the forest's nodes do not form trees")
    votes = np.empty(len(batch.values))
    per_chunk = max(_WALKS // len(roots), 1)
    for start in range(0, len(votes), per_chunk):
        values = batch.values[start : start + per_chunk]
        nodes = np.tile(roots, len(values))
        walking = np.flatnonzero(feature[nodes] >= 0)
        while len(walking):
            at = nodes[walking]
            nodes[walking] = at = left[at] + (values[walking // len(roots), feature[at]] > value[at])
            walking = walking[feature[at] >= 0]
        votes[start : start + per_chunk] = np.floor(value[nodes] * VOTE_UNIT).reshape(len(values), -1).sum(axis=1)
    return batch.with_values(votes / (VOTE_UNIT * len(roots)))
