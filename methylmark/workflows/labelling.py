"""The cases and controls among samples that were read file by file."""

from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData

from methylmark import schema
from methylmark.evaluate.cohort import Cohort, Labels, define_cohort, find_patients
from methylmark.io.samples import Samples, join_samples, require_unique
from methylmark.io.tables import find_column
from methylmark.schema import InputError

_LABELS = ("label", "diagnosis", "group", "class", "condition", "status", "disease", "phenotype")
_ROW = "methylmark_row"


def label_samples(
    obs: pd.DataFrame,
    samples: Samples | None,
    *,
    label: str | None,
    case: Labels | None,
    control: Labels | None,
    group: str | None,
    drop_unmatched: bool,
) -> tuple[Cohort, pd.DataFrame, list[str]]:
    """The cohort, whose ``rows`` are places in `obs`; its sheet; and notes. With no `label`, all are controls."""
    require_unique(obs.index, what="sample id", where="these files")
    data = AnnData(obs=obs.assign(**{_ROW: np.arange(len(obs))}))
    if samples is not None:
        data = join_samples(data, samples, drop_unmatched=drop_unmatched)
    sheet = pd.DataFrame(data.obs).copy()
    rows = sheet.pop(_ROW).to_numpy()
    if label is None:
        if samples is not None and (column := find_column(sheet.columns, _LABELS)) and sheet[column].nunique() > 1:
            raise InputError(
                f"The sheet's column {column!r} has several values, so not every sample may be a control. Name the "
                "controls with --label and --control, and any cases with --case."
            )
        if case or control:
            raise InputError("--case and --control name values of a column: give that column with --label.")
        cohort = replace(
            Cohort.from_labels(np.zeros(len(sheet)), find_patients(sheet, group)), samples=sheet.index.to_numpy()
        )
    elif control is None:
        raise InputError(f"Say which values of {label!r} are controls, with --control.")
    elif samples is None and label not in sheet:
        raise InputError(f"The files have no column {label!r}. Give the sheet with their labels as --samples.")
    else:
        cohort = define_cohort(sheet, label=label, case=() if case is None else case, control=control, group=group)
    notes = list(data.uns.get(schema.NOTES, []))
    if others := len(sheet) - len(cohort):
        notes.append(f"{others} samples have another label, or none, and were left out.")
    return replace(cohort, rows=rows[cohort.rows]), sheet.iloc[cohort.rows], notes
