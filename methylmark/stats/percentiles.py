"""Percentiles of each column's observed values. NumPy's ``nanpercentile`` takes minutes on a whole array."""

import numpy as np


def column_percentiles(X: np.ndarray, percentile: float) -> np.ndarray:
    """Interpolated as in R and NumPy by default; NaN for a column with no value."""
    ordered, columns = np.sort(X, axis=0), np.arange(X.shape[1])  # NaN sorts last
    at = np.maximum(np.count_nonzero(~np.isnan(X), axis=0) - 1, 0) * (percentile / 100)
    low, high = (ordered[side(at).astype(np.intp), columns].astype(float) for side in (np.floor, np.ceil))
    return low + (at % 1) * (high - low)
