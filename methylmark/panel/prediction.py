"""Every prediction: align the data to a scorer, run its steps, then threshold or give ``no_call``."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from methylmark import schema
from methylmark.genome import BUILDS
from methylmark.panel.parts import Marker, Scorer
from methylmark.panel.steps import Batch, run_steps
from methylmark.preprocess.scales import model_values
from methylmark.schema import InputError

_FEWEST_READS = 10  # for a beta from sequencing to stand in for an array's


def predict(scorer: Scorer, markers: list[Marker], data: AnnData) -> pd.DataFrame:
    """A row per sample: ``sample``, ``score``, ``call``, ``reason``, ``observed`` and the steps' own columns.

    A ``reason`` in ``obs`` or from a step means ``no_call``; so does ``reason_if_control``, below the threshold.
    """
    features = [marker.id for marker in markers]
    columns = features if scorer.columns is None else scorer.columns
    values = align(data, columns, markers, min_depth=_FEWEST_READS if scorer.kind == "array" else 0)
    observed = _observed_share(values, np.isin(columns, features))
    scores, details = _run(scorer, Batch(values, data))
    reasons = np.array(details.pop("reason", np.full(data.n_obs, "")), dtype=object)
    for share in np.unique(observed[observed < scorer.min_observed]):
        scores[observed == share] = np.nan
        reasons[observed == share] = f"only {share:.0%} of the panel was measured; it needs {scorer.min_observed:.0%}"
    if "reason" in data.obs:
        given = data.obs["reason"].astype(object).fillna("").to_numpy()
        scores[given != ""], reasons[given != ""] = np.nan, given[given != ""]
    reasons[np.isnan(scores) & (reasons == "")] = "the model gave no score"
    if scorer.threshold is None:
        reasons[reasons == ""] = "the score only ranks samples until the panel is calibrated on controls in this form"
    calls = call(scores, scorer.threshold or 0.0)
    reasons = np.where((reasons == "") & (calls == schema.CONTROL), details.pop("reason_if_control", ""), reasons)
    calls = np.where(reasons == "", calls, schema.NO_CALL)
    if "rules_out" in details:
        details["rules_out"] = np.where(calls == schema.CONTROL, details["rules_out"], np.nan)
    table = {"sample": data.obs_names, "score": scores, "call": calls, "reason": reasons}
    table |= ({"observed": observed} if columns else {}) | details
    if scorer.calibrated is not None:
        table |= {"scorer": scorer.method, "calibration": "calibrated" if scorer.calibrated else "uncalibrated"}
    return pd.DataFrame(table, index=data.obs_names.rename(None))


def _observed_share(values: np.ndarray, is_marker: np.ndarray) -> np.ndarray:
    """Where the steps also take other features, as quantile normalisation does, both sets must be there."""
    present = ~np.isnan(values)
    shares = [part.mean(axis=1) for part in (present[:, is_marker], present) if part.shape[1]]
    return np.min(shares, axis=0) if shares else np.ones(len(values))


def _run(scorer: Scorer, batch: Batch) -> tuple[np.ndarray, dict[str, Any]]:
    try:
        done = run_steps(scorer.steps, batch)
        return np.array(done.values, dtype=float).reshape(len(batch.values)), dict(done.details)
    except InputError:
        raise
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"The panel's model is damaged ({error!r}). Use the file as methylmark wrote it.") from error


def call(scores: np.ndarray, threshold: float | np.ndarray) -> np.ndarray:
    """``case`` at or above the threshold, and ``control`` below it."""
    return np.where(scores >= threshold, schema.CASE, schema.CONTROL)


def align(data: AnnData, features: list[str], markers: list[Marker], *, min_depth: int = 0) -> np.ndarray:
    """The data's values for `features`, in their order and on the models' scale, with NaN where one is absent."""
    values = np.full((data.n_obs, len(features)), np.nan)
    columns = locate(data.var, features, markers) if features else np.empty(0, int)
    if (columns >= 0).any():
        values[:, columns >= 0] = model_values(data, columns[columns >= 0])
    if min_depth and schema.METHYLATED in data.layers:
        values[np.add(*counts_at(data, columns)) < min_depth] = np.nan
    return values


def counts_at(data: AnnData, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The methylated and the unmethylated counts of some columns, with none where a column is -1."""
    counts = np.zeros((2, data.n_obs, len(columns)))
    for side, layer in zip(counts, (schema.METHYLATED, schema.UNMETHYLATED), strict=True):
        if layer not in data.layers:
            raise InputError("The data hold no read counts. Read them with methylmark.io.read_bisulfite.")
        side[:, columns >= 0] = np.nan_to_num(data.layers[layer][:, columns[columns >= 0]])
    return counts[0], counts[1]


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
