"""The groups of samples that a tissue reference compares."""

import pandas as pd

from methylmark.schema import InputError, log, some_of


def groups_of_two_or_more(labels: pd.Series, *, what: str) -> pd.Series:
    """The labels as categories, whatever their letter case. One sample has no variance, so its label is left out."""
    names = labels.astype(str).str.strip()
    names = names.groupby(names.str.casefold().to_numpy()).transform("first")
    alone = ~names.duplicated(keep=False)
    if alone.any():
        log.warning(f"Left out each {what} with a single sample: {some_of(names[alone])}.")
    if names[~alone].nunique() < 2:
        raise InputError(f"This needs two samples or more for each {what}, and two of those or more to compare.")
    return names[~alone].astype("category")
