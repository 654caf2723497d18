"""Least squares of every feature on the label and covariates, each on its own observed values."""

from collections.abc import Sequence

import numba
import numpy as np

from methylmark.parallel import thread_map
from methylmark.schema import InputError
from methylmark.stats.moments import Contrast

_TASK = 16_384
_COLLINEAR = 1e-10  # a column with this share of its sum of squares left repeats earlier ones


def compare_adjusted(
    values: np.ndarray,
    y: np.ndarray,
    covariates: np.ndarray,
    training_sets: Sequence[np.ndarray],
    *,
    n_jobs: int | None = 1,
) -> list[Contrast]:
    """The label's coefficient in each training set. `values` is features x samples, `covariates` samples x columns."""
    values = np.ascontiguousarray(values)
    return [_compare_set(values, rows, _design(y[rows], covariates[rows]), n_jobs) for rows in training_sets]


def _design(y: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """The intercept, an orthonormal basis of the covariates, and the label: columns x samples."""
    centred = covariates - covariates.mean(axis=0)
    basis, sizes, _ = np.linalg.svd(centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-150), full_matrices=False)
    design = np.vstack([np.ones(len(y)), basis.T[sizes > 1e-7], y])
    if np.linalg.matrix_rank(design, tol=1e-7) < len(design) or len(design) >= len(y):
        raise InputError(
            "The covariates give the label away, or leave no sample over, so their effect cannot be told from the "
            "label's. Use fewer covariates."
        )
    return design


def _compare_set(values: np.ndarray, rows: np.ndarray, design: np.ndarray, n_jobs: int | None) -> Contrast:
    result = Contrast.empty(len(values))
    rows, gram = np.asarray(rows, dtype=np.intp), design @ design.T

    def fill(start: int) -> None:
        part = slice(start, start + _TASK)
        _regress(values[part], rows, design, gram, *(statistic[part] for statistic in result))

    thread_map(fill, range(0, len(values), _TASK), n_jobs)
    return result


@numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
def _regress(
    values: np.ndarray, rows: np.ndarray, design: np.ndarray, gram: np.ndarray, n_controls: np.ndarray,
    n_cases: np.ndarray, difference: np.ndarray, unscaled: np.ndarray, variance: np.ndarray, df: np.ndarray,
) -> None:  # fmt: skip
    p, n = design.shape
    response, products = np.empty(n), np.empty((p + 1, p + 1))  # upper triangle; the response comes last
    for feature in range(len(values)):
        for a in range(p):
            for b in range(a, p):
                products[a, b] = gram[a, b]
        origin, squares = np.nan, 0.0
        for i in range(n):
            value = np.float64(values[feature, rows[i]])
            origin = value if np.isnan(origin) else origin
            response[i] = 0.0 if np.isnan(value) else value - origin
            squares += response[i] ** 2
            for a in range(p if np.isnan(value) else 0):
                for b in range(a, p):
                    products[a, b] -= design[a, i] * design[b, i]
        for a in range(p):
            total = 0.0
            for i in range(n):
                total += design[a, i] * response[i]
            products[a, p] = total
        products[p, p] = squares
        n_cases[feature], n_controls[feature] = products[0, p - 1], products[0, 0] - products[0, p - 1]
        df[feature], difference[feature], unscaled[feature] = products[0, 0], np.nan, np.nan
        for k in range(p):
            if products[k, k] > _COLLINEAR * gram[k, k]:
                df[feature] -= 1
                for a in range(k + 1, p + 1):
                    for b in range(a, p + 1):
                        products[a, b] -= products[k, a] * products[k, b] / products[k, k]
                if k == p - 1:
                    difference[feature], unscaled[feature] = products[k, p] / products[k, k], 1 / products[k, k]
        variance[feature] = max(products[p, p], 0.0) / df[feature]
