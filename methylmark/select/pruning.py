"""Dropping features that repeat a better-ranked one."""

from typing import NamedTuple

import numba
import numpy as np

KEPT, NOT_REACHED = -1, -2


class Pruning(NamedTuple):
    """For each column: the kept column that removed it (or `KEPT`, or `NOT_REACHED`), and their correlation."""

    pruned_by: np.ndarray
    correlation: np.ndarray

    @property
    def kept(self) -> np.ndarray:
        """The columns that remain, in rank order."""
        return np.flatnonzero(self.pruned_by == KEPT)


def prune(X: np.ndarray, *, max_correlation: float | np.ndarray = 0.9, n_kept: int | None = None) -> Pruning:
    """Go down the columns of `X`, dropping each whose Pearson correlation with a kept one is too large, either way.

    `X` is samples x features, in rank order, with no missing values. `max_correlation` may be one per column; a pair
    is then held to the larger of its two. The walk stops once `n_kept` columns are kept.
    """
    centred = np.array(np.transpose(X), dtype=np.float64, order="C")
    centred -= centred.mean(axis=1, keepdims=True)
    centred /= np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-150)
    limits = np.broadcast_to(max_correlation, len(centred)).astype(np.float64)
    return Pruning(*_walk(centred, limits, n_kept or len(centred)))


@numba.njit(cache=True, nogil=True, fastmath=True)
def _walk(unit: np.ndarray, limits: np.ndarray, n_wanted: int) -> tuple[np.ndarray, np.ndarray]:
    pruned_by, correlation = np.full(len(unit), NOT_REACHED), np.zeros(len(unit))
    kept, n_kept = np.empty(len(unit), np.int64), 0
    for column in range(len(unit)):
        if n_kept == n_wanted:
            break
        pruned_by[column] = KEPT
        for better in kept[:n_kept]:
            r = 0.0
            for sample in range(unit.shape[1]):
                r += unit[column, sample] * unit[better, sample]
            if min(abs(r), 1.0) > max(limits[column], limits[better]):
                pruned_by[column], correlation[column] = better, r
                break
        if pruned_by[column] == KEPT:
            kept[n_kept] = column
            n_kept += 1
    return pruned_by, correlation
