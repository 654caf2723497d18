"""Evening out the classes of a training set. Test samples are never resampled."""

from typing import Literal, get_args

import numpy as np

from methylmark.plugins import require
from methylmark.schema import find_name

Rebalancing = Literal["none", "under", "over", "smote"]
REBALANCINGS: tuple[str, ...] = get_args(Rebalancing)

_NEIGHBOURS = 5


def rebalanced(X: np.ndarray, y: np.ndarray, method: str, *, random_state: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Training rows, with no missing values, and their 0/1 labels, with the two classes made equally large.

    ``under`` drops samples of the larger class, ``over`` repeats those of the smaller, and ``smote`` adds points
    between neighbours of the smaller.
    """
    method, fewest = find_name(method, REBALANCINGS, what="rebalancing"), int(np.bincount(y, minlength=2).min())
    if method == "none" or 2 * fewest == len(y):
        return X, y
    imblearn = require("imblearn", extra="rebalance")
    if method == "under":
        return imblearn.under_sampling.RandomUnderSampler(random_state=random_state).fit_resample(X, y)
    if method == "over" or fewest < 2:
        return imblearn.over_sampling.RandomOverSampler(random_state=random_state).fit_resample(X, y)
    smote = imblearn.over_sampling.SMOTE(k_neighbors=min(_NEIGHBOURS, fewest - 1), random_state=random_state)
    spread = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1)  # or expression would outweigh betas in the distances
    grown, labels = smote.fit_resample(X / spread, y)
    return np.vstack([X, grown[len(X) :] * spread]), labels
