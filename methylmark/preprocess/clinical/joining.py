"""Joining further tables and abundances to a clinical table, by sample id."""

import numpy as np
import pandas as pd
from anndata import AnnData

from methylmark.io.patients import Patients, read_patients, text_table
from methylmark.io.samples import Samples, match_ids
from methylmark.io.tables import find_column
from methylmark.preprocess.clinical.cells import Cells
from methylmark.schema import InputError, some_of

SCORE = "score"

_SCORE_TABLE = {"sample", SCORE, "call"}


def is_score_table(table: pd.DataFrame) -> bool:
    """Whether a table is what `apply` writes, or a study's ``predictions.tsv``."""
    return set(table.columns) >= _SCORE_TABLE


def further_columns(source: Samples, ids: pd.Index, *, for_training: bool) -> pd.DataFrame:
    """Another table's columns, for those of `ids` that it has. Of a table of scores, only ``score`` is taken."""
    table = text_table(source)
    if is_score_table(table):
        table = _scores(table, ids, for_training)
    own = read_patients(table, known_samples=list(ids))
    matches = match_ids(list(own.table.index), list(ids))
    return own.table.loc[list(matches), own.table.columns != own.id_column].set_axis(list(matches.values()))


def with_columns(patients: Patients, further: pd.DataFrame) -> Patients:
    """The table with more columns, empty where they lack a sample."""
    if shared := [name for name in further if find_column(patients.table, [name]) is not None]:
        raise InputError(f"Two of the tables have the column(s) {some_of(shared)}. Rename or remove them in one.")
    return patients._replace(table=patients.table.join(further))


def profiles_of(abundances: AnnData, ids: pd.Index) -> AnnData:
    """The profiles of those `ids` that have one with reads, under those ids and in their order."""
    has_reads = np.isfinite(np.asarray(abundances.X)).all(axis=1)
    matches = match_ids(list(ids), list(abundances.obs_names[has_reads]))
    profiles = abundances[list(matches.values())].copy()
    profiles.obs_names = list(matches)
    return profiles


def _scores(table: pd.DataFrame, ids: pd.Index, for_training: bool) -> pd.DataFrame:
    """A score per sample. Cross-validation scores a sample once in each repeat, and those are averaged."""
    table = table[table["sample"].isin(list(match_ids(list(table["sample"].dropna().unique()), list(ids))))]
    seen = table["sample"][table.get("flag", pd.Series("", table.index)).fillna("").str.contains("used in training")]
    if for_training and len(seen):
        raise InputError(
            f"The scores of {some_of(seen)} come from a panel that was trained on them, so they give the label away. "
            "Join that study's predictions.tsv, which has held-out scores, or use other patients."
        )
    scores = pd.Series(Cells(table[SCORE].set_axis(table["sample"])).numbers(), table["sample"].to_numpy())
    if table.empty:
        raise InputError(f"The table of scores has none of the samples, such as {some_of(ids, 3)}. Correct the ids.")
    return scores.groupby(level=0, sort=False).mean().rename_axis("sample").to_frame(SCORE)
