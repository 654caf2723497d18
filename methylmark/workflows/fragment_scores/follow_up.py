"""Times and events from a sample sheet, and the first of several events."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from methylmark.schema import InputError, find_name

_HAPPENED = "1|yes|y|true|event|dead|died|death|deceased|recurred|recurrence|relapsed?|progressed|progression"
_DID_NOT = "0|no|n|false|censored|alive|living|none|no recurrence|(disease|recurrence|progression).?free"


class Endpoint(NamedTuple):
    """Each sample's time, and 1 if it ended in the event or 0 if not. NaN is unknown."""

    time: np.ndarray
    event: np.ndarray

    @property
    def known(self) -> np.ndarray:
        """Which samples have both."""
        return ~np.isnan(self.time + self.event)

    def take(self, rows: np.ndarray) -> "Endpoint":
        """Some of the samples."""
        return Endpoint(self.time[rows], self.event[rows])


def read_endpoints(obs: pd.DataFrame, times: Sequence[str], events: Sequence[str]) -> dict[str, Endpoint]:
    """Each pair of a time column and an event column, by the name of the first."""
    if len(times) != len(events):
        raise InputError("Give an --event column for each --time column, in the same order.")
    if obs.columns.empty:
        raise InputError("The data have no sample sheet, and so no follow-up. Give one with --samples.")
    names = [[find_name(name, obs.columns, what="sample sheet column") for name in side] for side in (times, events)]
    return {time: Endpoint(_times(obs[time]), _events(obs[event])) for time, event in zip(*names, strict=True)}


def first_event(endpoints: Sequence[Endpoint], horizon: float) -> Endpoint:
    """The earliest event of any kind, such as recurrence or death.

    An event by the `horizon` counts whatever else is unknown. A later one counts only if every kind was watched for
    until then. An event that did not happen and has no time of its own was watched for as long as the others.
    """
    times, events = (np.array(side) for side in zip(*endpoints, strict=True))
    happened = np.fmin.reduce(np.where(events == 1, times, np.nan))
    lost = np.fmin.reduce(np.where(events == 0, times, np.nan))
    unknown = (np.isnan(events) | (events == 1) & np.isnan(times)).any(axis=0)
    counts = (happened <= horizon) | ~np.isnan(happened) & ~(lost < happened) & ~unknown
    return Endpoint(np.where(counts, happened, np.where(unknown, np.nan, lost)), counts.astype(float))


def _times(column: pd.Series) -> np.ndarray:
    is_date = pd.api.types.is_datetime64_any_dtype(column) or pd.api.types.is_timedelta64_dtype(column)
    times = np.full(len(column), np.nan) if is_date else pd.to_numeric(column.astype(object), errors="coerce")
    times = np.asarray(times, dtype=float)
    for cell in column[column.notna() & ~(np.isfinite(times) & (times >= 0))][:1]:
        raise InputError(f"Column {column.name!r} holds {cell!r}. Give each time as a number from 0 up, such as days.")
    return times


def _events(column: pd.Series) -> np.ndarray:
    def parse(cell: object) -> float:
        word = re.sub(r"(?<=^\d)(\.0|:.*)$", "", str(cell).strip())  # 1.0, or cBioPortal's 1:DECEASED
        for value, words in enumerate((_DID_NOT, _HAPPENED)):
            if re.fullmatch(words, word, re.IGNORECASE):
                return value
        raise InputError(f"Column {column.name!r} holds {cell!r}. Write 1 for the event, and 0 for a censored time.")

    return column.astype(object).map(parse, na_action="ignore").astype(float).to_numpy()
