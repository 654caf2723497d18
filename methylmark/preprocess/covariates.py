"""Sample sheet columns as the numeric covariates of a linear model."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from methylmark.schema import InputError, find_name, some_of


def covariate_columns(obs: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """Samples x columns: a number stays as it is, and any other column becomes an indicator for each of its levels."""
    return np.hstack([_encode(obs[find_name(name, obs.columns, what="sample sheet column")]) for name in names])


def _encode(column: pd.Series) -> np.ndarray:
    if column.isna().any():
        raise InputError(
            f"The covariate {column.name!r} is missing for {some_of(column.index[column.isna()])}. "
            "Fill it in, or leave those samples out."
        )
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(dtype=float)[:, None]
    return pd.get_dummies(column.astype(str).str.strip().str.casefold()).to_numpy(dtype=float)
