"""Samples whose measurement failed. They get no call, and no model is trained on them."""

import numpy as np
import pandas as pd
from anndata import AnnData

from methylmark import schema
from methylmark.io.detection import DETECTION, MAX_UNDETECTED, detected

_FEWEST_PROBES = 10_000  # to judge a whole array by


def unfit_reasons(data: AnnData) -> np.ndarray:
    """Why each sample is unfit, in its reader's words or because its array failed; empty where it is fit."""
    given = data.obs[schema.REASON].to_numpy(object) if schema.REASON in data.obs else np.full(data.n_obs, "", object)
    reasons = np.where(pd.isna(given), "", given)
    if DETECTION in data.layers and data.n_vars >= _FEWEST_PROBES:
        # On such an array, the values that pass detection are mostly noise too.
        shares = 1 - detected(data).mean(axis=1)
        for row in np.flatnonzero(shares > MAX_UNDETECTED):
            reasons[row] = f"the array failed: {shares[row]:.0%} of its probes are undetected"
    return reasons
