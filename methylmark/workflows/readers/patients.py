"""Clinical tables and microbial profiles, for panels that `clinical` fitted.

A panel with taxa takes the profiles as its files, and any clinical table as ``--samples``. Another takes tables as its
files, and any further table, such as one of scores, as ``--samples``.
"""

from pathlib import Path

import msgspec
import pandas as pd
from anndata import AnnData

from methylmark.io.patients import read_patients
from methylmark.io.samples import match_ids
from methylmark.panel.frozen import Panel
from methylmark.preprocess.clinical.joining import further_columns
from methylmark.preprocess.clinical.recipe import REASON, Recipe, encode
from methylmark.schema import InputError, some_of
from methylmark.workflows.readers import ReadOptions


def accepts(path: Path) -> bool:
    return path.is_file()


def is_companion(path: Path, paths: list[Path]) -> bool:
    return path.name.endswith(".cons.taxonomy")


def read(path: Path, panel: Panel, options: ReadOptions) -> AnnData:
    try:
        recipe = msgspec.convert(panel.scorer_for("table").settings, Recipe)
    except msgspec.ValidationError as error:
        raise InputError(f"The panel is damaged ({error}). Use the file as methylmark wrote it.") from error
    table, profiles = (
        _with_profiles(path, recipe, options) if recipe.needs_abundances else (_table(path, recipe, options), None)
    )
    unlisted = table.isna().all(axis=1).to_numpy() & bool(recipe.columns) & recipe.needs_abundances
    data = encode(recipe, table, profiles)
    data.obs.loc[unlisted, REASON] = "it has no row in the clinical table"
    data.obs = data.obs.join(table.drop(columns=[REASON, "sample"], errors="ignore"))
    return data


def _table(path: Path, recipe: Recipe, options: ReadOptions) -> pd.DataFrame:
    table = read_patients(path, usual_id=recipe.id_column).table
    if options.samples is None:
        return table
    further = further_columns(options.samples, table.index, for_training=False)
    if further.index.empty:
        raise InputError(f"--samples has none of the ids of {path}, such as {some_of(table.index, 3)}.")
    return table.join(further.drop(columns=table.columns, errors="ignore"))


def _with_profiles(path: Path, recipe: Recipe, options: ReadOptions) -> tuple[pd.DataFrame, AnnData]:
    from methylmark.io.microbes.abundances import read_abundances

    if options.samples is None and recipe.columns:
        raise InputError(
            f"This panel needs taxa and the columns {some_of(recipe.columns)}. Give the microbial profiles as the "
            "files, and the clinical table with --samples."
        )
    if options.samples is None:
        profiles = read_abundances(path, rank=recipe.rank)
        return pd.DataFrame(index=profiles.obs_names), profiles
    table = read_patients(options.samples, usual_id=recipe.id_column).table
    profiles = read_abundances(path, rank=recipe.rank, known_samples=list(table.index))
    matches = match_ids(list(profiles.obs_names), list(table.index))
    profiles.obs_names = [matches.get(name, name) for name in profiles.obs_names]
    return table.reindex(profiles.obs_names), profiles
