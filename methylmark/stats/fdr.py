"""The false discovery rate."""

import numpy as np


def benjamini_hochberg(p: np.ndarray) -> np.ndarray:
    """Adjusted p-values, as R's ``p.adjust(p, "BH")``. NaN stays NaN, and does not count as a test."""
    p = np.asarray(p, dtype=float)
    tested = np.flatnonzero(~np.isnan(p))
    descending = tested[np.argsort(-p[tested])]
    adjusted = np.full(p.shape, np.nan)
    adjusted[descending] = np.minimum.accumulate(p[descending] * len(tested) / np.arange(len(tested), 0, -1))
    return adjusted
