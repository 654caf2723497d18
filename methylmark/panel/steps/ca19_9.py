"""PCM + log10(CA19-9), after a ``pcm`` step. Parameters: ``column``, the sample sheet's column with U/mL."""

import numpy as np
import pandas as pd

from methylmark.io.tables import find_column
from methylmark.panel.steps import Batch, Step
from methylmark.schema import InputError

_FLOOR = 1.0  # U/mL, about the least that assays report; people who make no CA19-9 have 0, which has no logarithm


def run(step: Step, batch: Batch) -> Batch:
    obs = pd.DataFrame() if batch.data is None else batch.data.obs
    column = find_column(obs.columns, [step.params["column"]])
    if column is None:
        raise InputError(f"This panel needs CA19-9. Give --samples, a sheet with the column {step.params['column']!r}.")
    levels = log_levels(obs[column])
    reasons = np.array(batch.details.get("reason", np.full(len(levels), "")), dtype=object)
    reasons[np.isnan(levels) & (reasons == "")] = "CA19-9 is missing"
    return batch.with_values(batch.details["pcm_score"] + levels, reason=reasons)


def log_levels(column: pd.Series) -> np.ndarray:
    """The base-10 logarithms of a sheet's CA19-9. A value such as ``<2`` or ``>1000`` counts as its limit."""
    text = column.astype(object).map(lambda cell: str(cell).strip("<>=≤≥ "), na_action="ignore")
    levels = pd.to_numeric(text, errors="coerce").to_numpy(float)
    for cell in column[column.notna() & ~(np.isfinite(levels) & (levels >= 0))][:1]:
        raise InputError(f"Column {column.name!r} holds {cell!r}, which is not a level of CA19-9 in U/mL.")
    return np.log10(np.maximum(levels, _FLOOR))
