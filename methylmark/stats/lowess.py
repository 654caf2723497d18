"""Robust local regression, as R's ``lowess``."""

from collections.abc import Callable

import numpy as np


def lowess(x: np.ndarray, y: np.ndarray, *, span: float, iterations: int = 3) -> Callable[[np.ndarray], np.ndarray]:
    """The smooth curve of `y` on `x`, as a function. Beyond the data it stays at its end values."""
    from statsmodels.nonparametric.smoothers_lowess import lowess as smooth

    if not np.ptp(x) > 0:
        return lambda at: np.full(np.shape(at), np.median(y))
    with np.errstate(divide="ignore", invalid="ignore"):
        curve = smooth(y, x, frac=span, it=iterations, delta=0.01 * np.ptp(x))
    # The curve is straight between the hundred or so points that were fitted, and few knots make it quick to read.
    knots, first = np.unique(curve[:, 0], return_index=True)
    heights = curve[first, 1]
    slopes = np.diff(heights) / np.diff(knots)
    bends = np.r_[True, ~np.isclose(slopes[1:], slopes[:-1], rtol=1e-6, atol=1e-9), True]
    knots, heights = knots[bends], heights[bends]
    return lambda at: np.interp(at, knots, heights)
