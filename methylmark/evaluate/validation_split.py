"""The inner split of the five-fold scheme: of the four training groups, three train and one validates."""

from typing import Any

import numpy as np

from methylmark.evaluate.splits import Split, assign_folds
from methylmark.schema import InputError


def validation_split(y: np.ndarray, patients: Any, random_state: int) -> Split:
    """Positions to train on and to validate on, for classes 0, 1, ... Without `patients`, each sample stands alone."""
    patients = np.arange(len(y)) if patients is None else np.asarray(patients)
    folds = assign_folds(y, patients, 4, np.random.default_rng(random_state))
    train = np.flatnonzero(folds > 0)
    if y.max() < 1 or np.bincount(y[train], minlength=y.max() + 1).min() < 3:
        raise InputError("Training needs two classes or more, each with 4 patients or more in every training set.")
    return train, np.flatnonzero(folds == 0)
