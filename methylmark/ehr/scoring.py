"""Today's patients as a frozen panel takes them: their features as of a date, and why some get no score."""

import datetime
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import polars as pl
from anndata import AnnData

from methylmark import schema
from methylmark.ehr import codes, features, labs
from methylmark.ehr.cohorts import onsets
from methylmark.ehr.columns import Column
from methylmark.ehr.dates import NO_DAY, date_of, day_of, parse_days
from methylmark.ehr.reading import read_records
from methylmark.ehr.records import Records, Sample
from methylmark.ehr.settings import CohortRules, EhrStudy, Part, Range, StudyLike, read_study
from methylmark.schema import InputError, log


class Frozen(Part, frozen=True, kw_only=True):
    """The reader's settings in a panel."""

    cohort: CohortRules
    ranges: dict[str, Range]  # of the labs that the panel uses
    clear_only: bool  # whether it is for patients with no pancreatic condition or imaging
    needs_procedures: bool


def frozen_settings(records: Records, rules: CohortRules, names: list[str], *, clear_only: bool) -> dict[str, Any]:
    """What a panel must remember to build the same features again, as plain data."""
    used = {lab: known for lab, known in records.ranges.items() if set(labs.feature_names(lab, known)) & set(names)}
    needs_procedures = clear_only and records.procedures is not None
    settings = Frozen(cohort=rules, ranges=used, clear_only=clear_only, needs_procedures=needs_procedures)
    return msgspec.json.decode(msgspec.json.encode(settings))


def patients_as_of(
    study: StudyLike, names: list[str], settings: dict[str, Any], as_of: datetime.date | str | None
) -> AnnData:
    """Patients x features at the end of the day `as_of`, with a ``reason`` for each one outside the model's scope."""
    try:
        frozen = msgspec.convert(settings, Frozen)
    except msgspec.ValidationError as error:
        raise InputError(f"The panel's settings are damaged ({error}). Use the file as methylmark wrote it.") from error
    study = read_study(study)
    day = _day(as_of, study)
    records = read_records(_tables_only(study, frozen), ranges=frozen.ranges)
    _require_tables(records, names, frozen)
    n = len(records)
    everyone = Sample(np.arange(n), np.full(n, day + 1), np.zeros(n, dtype=int))
    matrix = features.feature_matrix(records, everyone, names, window_months=frozen.cohort.window_months)
    obs = {
        "reason": _reasons(records, everyone, frozen),
        "as_of": str(date_of(day)),
        "last_visit": _last_visits(records, everyone),
    }
    return AnnData(
        matrix.astype(np.float32),
        obs=pd.DataFrame(obs, index=records.ids.to_numpy()),
        var=pd.DataFrame(index=names),
        uns={schema.KIND: "events", schema.SIMULATED: study.simulated, schema.NOTES: records.notes},
    )


def _day(as_of: datetime.date | str | None, study: EhrStudy) -> int:
    if as_of is None:
        log.warning(f"Scoring as of today, {datetime.date.today()}. Give --as-of for another date.")
        return day_of(datetime.date.today())
    [day] = parse_days(Column("--as-of", pl.Series([str(as_of).strip()]), np.zeros(1, dtype=int)), study.dates)
    if day == NO_DAY:
        raise InputError(f"--as-of: {as_of} is not a usable date. Give one such as 2024-06-30.")
    return int(day)


def _tables_only(study: EhrStudy, frozen: Frozen) -> EhrStudy:
    """The study with its own names and units for the panel's labs, but not its ranges: those are the panel's."""
    used = set(map(labs.lab_key, frozen.ranges))
    given = {lab: known for lab, known in study.ranges.items() if labs.lab_key(lab) in used}
    ranges = {lab: Range(names=known.names, factors=known.factors) for lab, known in given.items()}
    return msgspec.structs.replace(study, ranges=ranges, labs=study.labs if used else [])


def _require_tables(records: Records, names: list[str], frozen: Frozen) -> None:
    """A table that is missing would read as good health."""
    tables = set(records.counts.index.get_level_values("table"))
    for table, needed in (("labs", bool(frozen.ranges)), ("procedures", frozen.needs_procedures)):
        if needed and table not in tables:
            raise InputError(f"The panel uses {table}, and the study file names no such table. Add [{table}].")
    diagnoses = [name for name in names if name not in features.DEMOGRAPHICS and not name.startswith(labs.PREFIX)]
    wanted, found = ({codes.family(name) for name in side} for side in (diagnoses, records.diagnoses.names))
    if wanted and found and not wanted & found:
        raise InputError(
            f"The panel's codes are {' and '.join(sorted(wanted))}, and these diagnoses hold none of that system. "
            "Under [diagnoses], set `code` to a column that does."
        )


def _last_visits(records: Records, everyone: Sample) -> pd.Categorical:
    """Records do not say who has moved away, so users get the date to judge it by."""
    days, which = np.unique(
        features.before(records.visits, everyone, records).last_day(len(everyone)), return_inverse=True
    )
    return pd.Categorical.from_codes(which, ["" if day == NO_DAY else str(date_of(day)) for day in days])


def _reasons(records: Records, everyone: Sample, frozen: Frozen) -> pd.Categorical:
    rules = frozen.cohort
    reasons = {
        "no visit by this date": records.first_visit >= everyone.day,
        "died by this date": records.death < everyone.day,
        f"already diagnosed with {rules.outcome}": onsets(records, rules) < everyone.day,
        "no date of birth": records.birth == NO_DAY,
        f"not older than {rules.older_than:g}": features.ages(records, everyone) <= rules.older_than,
    }
    if frozen.clear_only:
        known = features.known_pancreas(records, everyone, rules)
        reasons["has a pancreatic condition or imaging; use the model for everyone"] = known
    return pd.Categorical.from_codes(np.select(list(reasons.values()), range(1, len(reasons) + 1)), ["", *reasons])
