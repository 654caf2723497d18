"""A hospital's records in memory: integers only, about 12 bytes an event."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from methylmark.ehr.dates import NEVER, NO_DAY
from methylmark.ehr.settings import Range

FEMALE, MALE, UNKNOWN_SEX = 0, 1, 2
SEXES = ("female", "male", "unknown")


@dataclass(frozen=True)
class Events:
    """Dated rows of one table, in no order. `item` is a position in `names`: a code, or a lab."""

    patient: np.ndarray
    day: np.ndarray
    item: np.ndarray | None = None
    value: np.ndarray | None = None
    names: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.day)

    def take(self, rows: np.ndarray) -> "Events":
        """Some of the rows."""
        columns = {name: getattr(self, name) for name in ("patient", "day", "item", "value")}
        return replace(self, **{name: column[rows] for name, column in columns.items() if column is not None})

    def of(self, wanted: np.ndarray) -> "Events":
        """The rows of some items, given as a mask over `names`."""
        return self.take(np.flatnonzero(wanted[self.item]))

    def first_day(self, n_patients: int) -> np.ndarray:
        """Each patient's earliest day, or `NEVER`."""
        days = np.full(n_patients, NEVER, dtype=self.day.dtype)
        np.minimum.at(days, self.patient, self.day)
        return days

    def last_day(self, n_patients: int) -> np.ndarray:
        """Each patient's latest day, or `NO_DAY`."""
        days = np.full(n_patients, NO_DAY, dtype=self.day.dtype)
        np.maximum.at(days, self.patient, self.day)
        return days


@dataclass(frozen=True, repr=False)
class Records:
    """Patients in the order of their ids, and their events. Days count from 1970."""

    ids: pl.Series
    birth: np.ndarray  # NO_DAY where unknown
    death: np.ndarray  # NEVER where none is recorded
    sex: np.ndarray
    visits: Events
    diagnoses: Events
    labs: Events
    procedures: Events | None
    ranges: dict[str, Range]
    descriptions: dict[str, str]
    counts: pd.DataFrame  # a row per file: its rows, those used, and those dropped for each cause
    notes: list[str]
    sources: list[Path]

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def first_visit(self) -> np.ndarray:
        """The day on which each patient's history begins, or `NEVER`."""
        return self.visits.first_day(len(self))

    def __repr__(self) -> str:
        return f"Records of {len(self):,} patients\n{self.counts.loc[:, self.counts.any()].to_string()}"


@dataclass(frozen=True)
class Sample:
    """Some patients, in rising order of their position in the records, each with a prediction time and an outcome."""

    patients: np.ndarray
    day: np.ndarray  # features see what is dated before this day
    y: np.ndarray

    def __len__(self) -> int:
        return len(self.patients)

    def take(self, rows: np.ndarray) -> "Sample":
        """Some of the patients."""
        return Sample(self.patients[rows], self.day[rows], self.y[rows])
