"""A threshold from controls alone, and the specificity that so many controls can vouch for.

A new control is as likely to fall in any gap between the held-out scores of n others. So a threshold just above the
k-th highest has an expected specificity of (n + 1 - k) / (n + 1), with a beta distribution about it.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from methylmark.evaluate.intervals import Interval
from methylmark.schema import InputError

_MARGIN = 1e-6  # above the control that places the threshold, since a score at the threshold is a case


class ControlThreshold(NamedTuple):
    """A threshold, and its specificity in new controls like those that placed it."""

    threshold: float
    specificity: float  # expected
    specificity_ci: Interval


def controls_needed(specificity: float) -> int:
    """The fewest controls of which the highest score gives this specificity, on average."""
    if not 0.5 <= specificity < 1:
        raise InputError(f"The specificity must be from 0.5 to below 1, such as 0.95, not {specificity:g}.")
    return math.ceil(specificity / (1 - specificity) - 1e-9)


def control_threshold(scores: np.ndarray, specificity: float, *, at_least: float = -math.inf) -> ControlThreshold:
    """The lowest threshold whose expected specificity reaches the target; with too few controls, above them all.

    `scores` are held out, one for each control patient. Where `at_least` raises the threshold above every control,
    the true specificity may be higher than these controls can show.
    """
    n = len(scores)
    rank = max(math.floor((n + 1) * (1 - specificity) + 1e-9), 1)
    threshold = max(float(np.sort(scores)[-rank]) + _MARGIN, at_least)
    rank = int(np.count_nonzero(scores >= threshold)) + 1
    low, high = betaincinv(n + 1 - rank, rank, [0.025, 0.975])
    return ControlThreshold(threshold, (n + 1 - rank) / (n + 1), (float(low), float(high)))
