"""Dates in any usual spelling, as days since 1970. Times and zones are ignored: a date is the one written."""

import datetime
import math

import numpy as np
import polars as pl

from methylmark.ehr.columns import Column
from methylmark.ehr.settings import DateSpelling
from methylmark.schema import InputError

DAYS_IN_YEAR = 365.25
NO_DAY, NEVER = -(10**6), 10**6  # before and after every date

_EPOCH, _EXCEL_EPOCH = datetime.date(1970, 1, 1), datetime.date(1899, 12, 30)
_MONTHS = {name: n for n, name in enumerate("jan feb mar apr may jun jul aug sep oct nov dec".split(), start=1)}  # noqa: SIM905
_TIME = r"(?i)[T ,:]+\d{1,2}:\d\d.*$"
_SPELLINGS = (
    r"^(?<year>\d{4})[-/. ](?<month>\d\d?|[a-z]{3,9})[-/. ](?<day>\d\d?)$",
    r"^(?<year>\d{4})(?<month>\d\d)(?<day>\d\d)(?:\.0|t?\d{6}z?)?$",
    r"^(?<day>\d\d?)[-/. ]*(?<month>[a-z]{3,9})[-/., ]*(?<year>\d{4})$",
    r"^(?<month>[a-z]{3,9})[-/. ]*(?<day>\d\d?)[-/., ]+(?<year>\d{4})$",
)
_DAY_AND_MONTH = r"^(?<first>\d\d?)[-/. ]+(?<second>\d\d?)[-/. ]+(?<year>\d{4})$"
_REAL_YEARS = (1880, 2400)  # outside them, a date such as 9999-12-31 stands for none
_MOST_UNREADABLE = 0.01


def day_of(date: datetime.date) -> int:
    """A date as days since 1970."""
    return (date - _EPOCH).days


def date_of(day: int) -> datetime.date:
    """The date of a day since 1970."""
    return _EPOCH + datetime.timedelta(int(day))


def days_in(years: float) -> int:
    """A span in days, rounded down so that three calendar years are never short of three years."""
    return math.floor(years * DAYS_IN_YEAR)


def days_from_parts(year: pl.Series, month: pl.Series, day: pl.Series) -> np.ndarray:
    """Days since 1970; `NO_DAY` where the numbers make no date."""
    parts = pl.DataFrame({"year": year, "month": month, "day": day}).cast(pl.Int32, strict=False)
    date = pl.concat_str(pl.all(), separator="-").str.to_date("%Y-%m-%d", strict=False)
    return parts.select(date.cast(pl.Int32).fill_null(NO_DAY)).to_series().to_numpy()


def parse_days(column: Column, spelling: DateSpelling | None) -> np.ndarray:
    """Each row's day, or `NO_DAY`. An ambiguous column, or one with many unreadable dates, is refused."""
    text = column.values.str.replace(_TIME, "").str.to_lowercase()
    distinct = text.unique().drop_nulls().sort()
    days = _distinct_days(distinct, spelling, column.where)
    per_value = text.replace_strict(distinct, pl.Series(days), default=NO_DAY, return_dtype=pl.Int32).to_numpy()
    unreadable = (per_value == NO_DAY) & (text.is_not_null() & ~text.str.starts_with("0000")).to_numpy()
    if unreadable.any() and column.counts()[unreadable].sum() > _MOST_UNREADABLE * len(column.codes):
        raise _unreadable(text.filter(unreadable).sort()[0], column.where)
    first, last = (day_of(datetime.date(year, 1, 1)) for year in _REAL_YEARS)
    return column.spread(np.where((per_value >= first) & (per_value < last), per_value, NO_DAY).astype(np.int32))


def _distinct_days(text: pl.Series, spelling: DateSpelling | None, where: str) -> np.ndarray:
    days = np.full(len(text), NO_DAY, dtype=np.int32)
    for pattern in _SPELLINGS:
        parts = text.str.extract_groups(pattern).struct.unnest()
        month = parts["month"].str.head(3).replace({name: str(n) for name, n in _MONTHS.items()})
        days = np.maximum(days, days_from_parts(parts["year"], month, parts["day"]))
    if spelling == "excel":
        serials = text.cast(pl.Float64, strict=False).to_numpy()
        days = np.where((serials >= 1) & (serials < 10**5), np.floor(serials) + day_of(_EXCEL_EPOCH), days)
    return np.maximum(days, _day_and_month(text, spelling, where)).astype(np.int32)


def _day_and_month(text: pl.Series, spelling: DateSpelling | None, where: str) -> np.ndarray:
    """Dates such as 03/04/2015, in the order that the user gave or that the whole column shows."""
    first, second, year = text.str.extract_groups(_DAY_AND_MONTH).struct.unnest()
    day_first, month_first = days_from_parts(year, second, first), days_from_parts(year, first, second)
    if spelling in ("day-first", "month-first"):
        return day_first if spelling == "day-first" else month_first
    needs_day = text.filter((day_first != NO_DAY) & (month_first == NO_DAY))
    needs_month = text.filter((day_first == NO_DAY) & (month_first != NO_DAY))
    if len(needs_day) and len(needs_month):
        raise InputError(
            f"{where} mixes dates with the day first ({needs_day[0]}) and with the month first ({needs_month[0]}). "
            "Export it again with dates as YYYY-MM-DD."
        )
    if not len(needs_day) and not len(needs_month) and (day_first != month_first).any():
        raise InputError(
            f"{where}: day and month are ambiguous in {text.filter(day_first != month_first)[0]!r}. "
            'In the study file, set dates = "day-first" or dates = "month-first".'
        )
    return day_first if len(needs_day) else month_first


def _unreadable(value: str, where: str) -> InputError:
    if value.replace(".", "", 1).isdigit() and len(value.partition(".")[0]) == 5:
        fix = 'Programs count days from different years. If these are a spreadsheet\'s, set dates = "excel".'
    else:
        fix = "Give dates with four-digit years, such as 2015-03-31, and check any `dates` in the study file."
    return InputError(f"{where}: {value[:40]!r} is not a date that can be read safely. {fix}")
