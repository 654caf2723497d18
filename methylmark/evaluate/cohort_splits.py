"""Choosing the outer splits. Leaving one cohort out tests whether a model travels to another centre or batch."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from methylmark.evaluate.characteristics import as_categories
from methylmark.evaluate.cohort import Cohort
from methylmark.evaluate.splits import Split, check_splits, outer_splits
from methylmark.schema import InputError, find_name, log, some_of

MAX_COHORTS = 100


def choose_splits(
    cohort: Cohort,
    obs: pd.DataFrame,
    *,
    own: Iterable[Split] | None = None,
    leave_out: str | None = None,
    n_folds: int = 5,
    n_repeats: int | None = None,
    random_state: int = 0,
) -> tuple[dict[Any, Split], str]:
    """The user's own splits, or those that leave a cohort out, or repeated folds; and a phrase that says which.

    Splits go by the cohort that they test, or else by number.
    """
    if own is not None and leave_out is not None:
        raise InputError("Give either your own splits or a cohort column to leave out, not both.")
    if leave_out is not None:
        named = leave_one_cohort_out(cohort, obs[find_name(leave_out, obs.columns, what="column")])
        return named, f"{len(named)} splits that each left one cohort out ({', '.join(named)})"
    if own is None:
        own = outer_splits(cohort, n_folds=n_folds, n_repeats=n_repeats, random_state=random_state)
    splits = check_splits(own, cohort)
    return dict(enumerate(splits)), f"{len(splits)} outer splits, with each patient on one side"


def leave_one_cohort_out(cohort: Cohort, origins: pd.Series) -> dict[str, Split]:
    """A split for each cohort, by name: test on it, and train on all the others.

    `origins` names each sample's cohort and is indexed by sample id, as ``data.obs["centre"]`` is. A cohort with only
    one class has no AUC, so it only ever trains. A patient who is in two cohorts never trains when one is tested.
    """
    named = as_categories(origins.reindex(cohort.samples))
    if (unknown := named.isna().to_numpy()).any():
        raise InputError(f"These samples have no cohort: {some_of(cohort.samples[unknown])}. Fill it in for each.")
    if named.nunique() > MAX_COHORTS:
        raise InputError(f"{origins.name!r} names {named.nunique():,} cohorts; the limit is {MAX_COHORTS}.")
    splits, untested = {}, []
    for name in named.cat.categories:
        test = np.flatnonzero(named == name)
        train = np.flatnonzero(~pd.Index(cohort.patients).isin(cohort.patients[test]))
        if all(0 < cohort.y[side].sum() < len(side) for side in (train, test)):
            splits[name] = train, test
        else:
            untested.append(name)
    if not splits:
        raise InputError(
            f"No cohort can be left out: each of {some_of(untested)} lacks cases or controls, or leaves none to train "
            "on. This needs two cohorts or more that between them have both."
        )
    if untested:
        log.warning(f"These cohorts lack cases or controls, or hold all of them, and only train: {some_of(untested)}.")
    return dict(zip(splits, check_splits(splits.values(), cohort), strict=True))
