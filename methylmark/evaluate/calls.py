"""Accuracy where some samples get no call."""

import numpy as np
import pandas as pd

from methylmark import schema
from methylmark.evaluate.cohort import Cohort
from methylmark.evaluate.intervals import Interval, wilson_interval

CALLS = (schema.CASE, schema.CONTROL, schema.NO_CALL)


def confusion_table(cohort: Cohort, calls: np.ndarray) -> pd.DataFrame:
    """A row for the cases and one for the controls, if there are any, with a column for each call."""
    sides = [(name, cohort.y == side) for name, side in ((cohort.case, 1), (cohort.control, 0)) if side in cohort.y]
    counts = [[np.count_nonzero(calls[members] == call) for call in CALLS] for _, members in sides]
    return pd.DataFrame(counts, pd.Index([name for name, _ in sides], name="label"), list(CALLS))


def rate_of_right_calls(
    cohort: Cohort, calls: np.ndarray, side: int, *, no_call_is_wrong: bool = False
) -> tuple[float, Interval]:
    """The sensitivity (`side` 1) or specificity (0) among the samples called. Its interval counts patients."""
    counted = (cohort.y == side) & ((calls != schema.NO_CALL) | no_call_is_wrong)
    if not counted.any():
        return np.nan, (np.nan, np.nan)
    rate = float(np.mean(calls[counted] == (schema.CASE if side else schema.CONTROL)))
    return rate, wilson_interval(rate, len(pd.unique(cohort.patients[counted])))
