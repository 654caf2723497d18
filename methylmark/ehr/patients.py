"""The table of patients: ids, birth, sex and death."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from methylmark.ehr.columns import Column
from methylmark.ehr.dates import DAYS_IN_YEAR, NEVER, NO_DAY, days_from_parts, parse_days
from methylmark.ehr.records import FEMALE, MALE, UNKNOWN_SEX
from methylmark.ehr.settings import DateSpelling, Patients
from methylmark.schema import InputError, some_of

MAX_PATIENTS = 20_000_000

_SEX_WORDS = {MALE: ("m", "male", "man", "8507"), FEMALE: ("f", "female", "woman", "w", "8532")}


@dataclass(frozen=True)
class Roster:
    """The patients, in the order of their ids, so that the order of a file's rows changes nothing."""

    ids: pl.Series
    birth: np.ndarray  # the middle of the year or month, where only that is known
    earliest_birth: np.ndarray  # and then its first day
    death: np.ndarray
    sex: np.ndarray
    shift: np.ndarray  # the days by which the patient's dates were moved, to hide them

    def positions(self, patient: Column) -> np.ndarray:
        """Each row's patient, or -1 for an unknown one."""
        return patient.spread(look_up(patient.ids(), self.ids, np.arange(len(self.ids)), -1))


def look_up(wanted: pl.Series, keys: pl.Series, values: np.ndarray, otherwise: int) -> np.ndarray:
    """The value of each wanted key. No key may repeat."""
    known = pl.DataFrame({"key": keys, "value": values.astype(np.int32)})
    found = pl.DataFrame({"key": wanted}).join(known, on="key", how="left", maintain_order="left")
    return found["value"].fill_null(otherwise).to_numpy()


def make_roster(columns: dict[str, Column], source: Patients, spelling: DateSpelling | None) -> Roster:
    """The patients in a table's columns. A repeated row is harmless; a contradicting one is refused."""
    patient = columns["patient"]
    if len(patient.values) > MAX_PATIENTS:
        raise InputError(f"{patient.where} is past the limit of {MAX_PATIENTS:,} patients. Study a random part.")
    birth, earliest = _births(columns, spelling)
    shift = _shift(columns)
    death = parse_days(columns["death_date"], spelling) if "death_date" in columns else np.full(len(birth), NO_DAY)
    table = pl.DataFrame(
        {
            "ids": patient.ids().gather(patient.codes),
            "birth": np.where(birth == NO_DAY, NO_DAY, birth - shift),
            "earliest_birth": np.where(birth == NO_DAY, NO_DAY, earliest - shift),
            "death": np.where(death == NO_DAY, NEVER, death - shift),
            "sex": _sexes(columns["sex"], source),
            "shift": shift,
        }
    )
    table = table.drop_nulls("ids").unique().sort("ids")
    if table.is_empty():
        raise InputError(f"{patient.where} names no patient.")
    if table["ids"].n_unique() < len(table):
        twice = table["ids"].filter(table["ids"].is_duplicated()).unique(maintain_order=True)
        raise InputError(f"{patient.where}: rows disagree about {some_of(twice, 3)}. Keep one row for each patient.")
    return Roster(table["ids"], **{column.name: column.cast(pl.Int32).to_numpy() for column in table.drop("ids")})


def _births(columns: dict[str, Column], spelling: DateSpelling | None) -> tuple[np.ndarray, np.ndarray]:
    """Each patient's likeliest day of birth, and the earliest possible."""
    date = columns.get("birth_date")
    if date is not None and (spelling == "excel" or not date.values.str.contains(r"^\d{4}(\.0)?$").all()):
        days = parse_days(date, spelling)
        return days, days
    if date is None and "birth_year" not in columns:
        year = columns["age_year"].numbers() - np.floor(columns["age"].numbers())
        return _days(year, 7, 1), _days(year - 1, 1, 1)
    year = (date or columns["birth_year"]).numbers()
    month, day = (columns[role].numbers() if role in columns else np.nan for role in ("birth_month", "birth_day"))
    month, day = np.where(month >= 1, month, np.nan), np.where((month >= 1) & (day >= 1), day, np.nan)
    likeliest = _days(year, np.nan_to_num(month, nan=7), np.where(np.isnan(month), 1, np.nan_to_num(day, nan=15)))
    return likeliest, _days(year, np.nan_to_num(month, nan=1), np.nan_to_num(day, nan=1))


def _days(year: np.ndarray, month: np.ndarray | int, day: np.ndarray | int) -> np.ndarray:
    parts = np.broadcast_arrays(np.where((year > 1800) & (year < 2400), year, np.nan), month, day)
    return days_from_parts(*(pl.Series(part.copy()) for part in parts))


def _shift(columns: dict[str, Column]) -> np.ndarray:
    """MIMIC-IV moves each patient's dates by decades, and says which three years the anchor year really was."""
    if "real_years" not in columns or "age_year" not in columns:
        return np.zeros(len(columns["patient"].codes), dtype=np.int32)
    spans = columns["real_years"]
    middle = spans.spread(spans.values.str.extract_all(r"\d{4}").cast(pl.List(pl.Float64)).list.mean())
    return np.nan_to_num(np.round((columns["age_year"].numbers() - middle) * DAYS_IN_YEAR)).astype(np.int32)


def _sexes(column: Column, source: Patients) -> np.ndarray:
    given = {MALE: source.male, FEMALE: source.female}
    known = {str(word).casefold(): sex for words in (_SEX_WORDS, given) for sex in words for word in words[sex]}
    words = [word and word.casefold() for word in column.ids()]
    sexes = column.spread(np.array([known.get(word, UNKNOWN_SEX) for word in words], dtype=np.int32))
    unknown = np.array([word is not None and word not in known for word in words], dtype=bool)
    if column.counts()[unknown].sum() > 0.2 * len(sexes):
        raise InputError(
            f"{column.where}: which of {some_of(column.values.drop_nulls().sort())} is male? "
            "Under [patients], set `male` and `female` to their values."
        )
    return sexes
