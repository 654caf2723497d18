"""Every prediction: align the data to a scorer, run its steps, then threshold or give ``no_call``."""

import numpy as np
import pandas as pd
from anndata import AnnData

from methylmark import schema
from methylmark.genome import BUILDS
from methylmark.panel.parts import Marker, Scorer
from methylmark.panel.steps import Batch, run_steps
from methylmark.preprocess.scales import model_values
from methylmark.schema import InputError


def predict(scorer: Scorer, markers: list[Marker], data: AnnData) -> pd.DataFrame:
    """A row per sample: ``sample``, ``score``, ``call``, ``reason``, ``observed`` and the steps' own columns."""
    features = [marker.id for marker in markers]
    columns = features if scorer.columns is None else scorer.columns
    values = align(data, columns, markers)
    present = ~np.isnan(values)
    # Where the steps also take other features, as quantile normalisation does, both sets must be there.
    shares = [
        present[:, chosen].mean(axis=1)
        for chosen in (np.isin(columns, features), slice(None))
        if present[:1, chosen].size
    ]
    observed = np.min(shares, axis=0) if shares else np.ones(data.n_obs)
    try:
        batch = run_steps(scorer.steps, Batch(values, data))
        scores = np.array(batch.values, dtype=float).reshape(data.n_obs)
    except InputError:
        raise
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"The panel's model is damaged ({error!r}). Use the file as methylmark wrote it.") from error
    details = dict(batch.details)
    reasons = np.array(details.pop("reason", np.full(data.n_obs, "")), dtype=object)
    for i in np.flatnonzero(observed < scorer.min_observed):
        scores[i] = np.nan
        reasons[i] = f"only {observed[i]:.0%} of the panel was measured; it needs {scorer.min_observed:.0%}"
    reasons[np.isnan(scores) & (reasons == "")] = "the model gave no score"
    if scorer.threshold is None:
        reasons[reasons == ""] = "the panel has no threshold for this kind of data; the score only ranks samples"
    calls = np.where(reasons == "", call(scores, scorer.threshold or 0.0), schema.NO_CALL)
    table = {"sample": data.obs_names, "score": scores, "call": calls, "reason": reasons, "observed": observed}
    return pd.DataFrame(table | details, index=data.obs_names.rename(None))


def call(scores: np.ndarray, threshold: float | np.ndarray) -> np.ndarray:
    """``case`` at or above the threshold, and ``control`` below it."""
    return np.where(scores >= threshold, schema.CASE, schema.CONTROL)


def align(data: AnnData, features: list[str], markers: list[Marker]) -> np.ndarray:
    """The data's values for `features`, in their order and on the models' scale, with NaN where one is absent."""
    columns = locate(data.var, features, markers)
    values = np.full((data.n_obs, len(features)), np.nan)
    if (columns >= 0).any():
        values[:, columns >= 0] = model_values(data, columns[columns >= 0])
    return values


def locate(var: pd.DataFrame, features: list[str], markers: list[Marker]) -> np.ndarray:
    """Where each feature is in `var`, by id or else by its marker's position; -1 where it is absent."""
    if not var.index.is_unique:
        raise InputError(f"The data repeat features: {schema.some_of(var.index[var.index.duplicated()])}.")
    columns = var.index.get_indexer(features)
    positions = {marker.id: marker.positions for marker in markers}
    for build in set(schema.builds_in(var.columns)) & set(BUILDS):
        lost = {
            positions[name][build]: i
            for i, name in enumerate(features)
            if columns[i] < 0 and build in positions.get(name, {})
        }
        at = var[schema.position_key(build)].to_numpy()
        for row in np.flatnonzero(np.isin(at, [position for _, position in lost])):
            site = (var[schema.chrom_key(build)].iloc[row], at[row])
            if site in lost:
                columns[lost[site]] = row
    return columns
