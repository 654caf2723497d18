"""Shuffled labels that keep a study's design: its patients, and the classes' sizes in each fold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from methylmark.evaluate.cohort import Cohort
from methylmark.evaluate.splits import Split


@dataclass(frozen=True)
class PermutationTest:
    """The AUC with the true labels, and with each shuffle of them, on the same splits."""

    observed: float
    null: np.ndarray
    n_splits: int

    @property
    def p(self) -> float:
        """The share of labellings, the true one among them, that do at least as well as the true one."""
        return (1 + int(np.count_nonzero(self.null >= self.observed - 1e-12))) / (1 + len(self.null))

    def summary(self) -> dict[str, float]:
        """The figures as plain data."""
        return {"p": self.p, "auc": self.observed, "null_auc": self.null.mean(), "n_permutations": len(self.null)}

    def __repr__(self) -> str:
        return (
            f"AUC {self.observed:.3f} with the true labels, and {self.null.mean():.3f} on average "
            f"over {len(self.null):,} shuffles (p = {self.p:.3g})"
        )


def first_round(splits: Sequence[Split]) -> list[Split]:
    """The splits up to the first that tests a sample again: one repeat of k-fold cross-validation."""
    tested: set[int] = set()
    for number, (_, test) in enumerate(splits):
        if tested.intersection(test):
            return list(splits[:number])
        tested.update(test)
    return list(splits)


def shuffled_labels(cohort: Cohort, splits: Sequence[Split], n: int, *, random_state: int = 0) -> Iterator[np.ndarray]:
    """Yield `n` shuffles of ``cohort.y``.

    Patients swap labels only with others who have as many samples and are on the same side of every split, so the
    splits stay as stratified as they were. Each patient's own samples are shuffled too, as a paired design needs.
    """
    sides = np.zeros((len(cohort), len(splits)), dtype=np.int8)
    for number, (train, test) in enumerate(splits):
        sides[train, number], sides[test, number] = 1, 2
    patients = pd.factorize(cohort.patients)[0]
    strata = np.unique(np.column_stack([sides, np.bincount(patients)[patients]]), axis=0, return_inverse=True)[
        1
    ].ravel()
    in_order = np.lexsort((patients, strata))
    rng = np.random.default_rng(random_state)
    for _ in range(n):
        shuffled = np.lexsort((rng.random(len(cohort)), rng.permutation(patients.max() + 1)[patients], strata))
        y = np.empty_like(cohort.y)
        y[in_order] = cohort.y[shuffled]
        yield y
