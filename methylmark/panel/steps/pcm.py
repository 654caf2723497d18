"""The Logistic Score, the Single Score and the PCM rule, from a column per family and perhaps the CNA score.

Parameters: the ``families``, their ``weights`` and ``intercept``; ``cutoffs``, by the name of a score; ``cna``, whether
the last column is the CNA score; and ``score``, which is ``logistic`` or ``pcm``.
"""

import numpy as np
from scipy.special import expit

from methylmark.panel.steps import Batch, Step

# PCM moves in steps of 0.5. This much of the Logistic Score orders its ties, and carries none across 0.75.
TIE_BREAK = 0.2


def run(step: Step, batch: Batch) -> Batch:
    families, cutoffs = step.params["families"], step.params["cutoffs"]
    singles = batch.values[:, : len(families)]
    scores = {f"{family}_score": column for family, column in zip(families, singles.T, strict=True)}
    logistic = expit(singles @ step.array("weights") + step.array("intercept"))
    stacked = {"logistic_score": logistic} | ({"cna_score": batch.values[:, -1]} if step.params["cna"] else {})
    if not cutoffs:
        return batch.with_values(logistic, **scores, **stacked)
    single = 0.5 * _votes(scores, cutoffs)
    pcm = _votes(stacked, cutoffs) + single
    chosen = logistic if step.params["score"] == "logistic" else pcm + TIE_BREAK * logistic
    return batch.with_values(chosen, **scores, **stacked, single_score=single, pcm_score=pcm)


def _votes(scores: dict[str, np.ndarray], cutoffs: dict[str, float]) -> np.ndarray:
    return np.sum([values >= cutoffs[name] for name, values in scores.items()], axis=0, dtype=float)
