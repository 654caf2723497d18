"""The quasi-likelihood F test of counts (Lund et al. 2012), for each group against all the other samples."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from methylmark.stats.moderated import moderate

_PRIOR_COUNT = 0.125  # per sample; it keeps the fold change finite where a group has no count
_DISPERSION_FEATURES = 500  # one dispersion serves all the features, so a spread of them settles it
_BLOCK = 1 << 16


class CountTest(NamedTuple):
    """Each array is groups x features."""

    log2_fold_change: np.ndarray
    p: np.ndarray


class _Fit(NamedTuple):
    """One negative binomial rate per feature, for one set of samples."""

    rate: np.ndarray
    log_likelihood: np.ndarray  # without the terms that no rate changes
    information: np.ndarray


def each_against_the_rest(
    counts: np.ndarray, groups: np.ndarray, sizes: np.ndarray, *, dispersion: float | None = None
) -> CountTest:
    """Test `counts` (samples x features) in each of `groups` (0, 1, ...), given the samples' library sizes.

    With the same dispersion, the p-values are those of edgeR's ``glmQLFTest`` without an abundance trend, or larger
    where a Poisson test's are.
    """
    counts = np.asarray(counts, dtype=float)
    if dispersion is None:
        dispersion = common_dispersion(counts, groups, sizes)
    saturated = (special.xlogy(counts, counts) - (counts + 1 / dispersion) * np.log1p(dispersion * counts)).sum(axis=0)
    pooled = _fit(counts, sizes, dispersion)
    fold_changes, p = [], []
    for group in range(groups.max() + 1):
        sides = [groups == group, groups != group]
        inside, outside = fits = [_fit(counts[side], sizes[side], dispersion) for side in sides]
        fitted = inside.log_likelihood + outside.log_likelihood
        # A side with no count fits exactly, and so says nothing of the variance.
        df = np.sum([(side.sum() - 1) * (fit.rate > 0) for side, fit in zip(sides, fits, strict=True)], axis=0)
        variance = np.maximum(2 * (saturated - fitted), 0) / np.maximum(df, 1)
        root_ratio = np.sqrt(np.maximum(2 * (fitted - pooled.log_likelihood), 0))
        moderated = moderate(root_ratio, np.ones(len(df)), variance, df)
        p.append(np.maximum(moderated.p, _poisson_p(counts, sizes, sides[0])))
        floor = _PRIOR_COUNT / sizes.mean()
        fold_changes.append(np.log2((inside.rate + floor) / (outside.rate + floor)))
    return CountTest(np.array(fold_changes), np.array(p))


def common_dispersion(counts: np.ndarray, groups: np.ndarray, sizes: np.ndarray) -> float:
    """The negative binomial dispersion with the best Cox-Reid adjusted likelihood (McCarthy et al. 2012)."""
    by_abundance = np.argsort(counts.sum(axis=0), kind="stable")
    counts = counts[:, by_abundance[:: max(len(by_abundance) // _DISPERSION_FEATURES, 1)]].astype(float)
    values, times = np.unique(counts, return_counts=True)
    parts = [(counts[groups == group], sizes[groups == group]) for group in range(groups.max() + 1)]

    def cost(log_dispersion: float) -> float:
        dispersion = np.exp(log_dispersion)
        shape = 1 / dispersion
        total = times @ (special.gammaln(values + shape) - special.gammaln(shape) + values * log_dispersion)
        for part in parts:
            fit = _fit(*part, dispersion)
            total += fit.log_likelihood.sum() - np.log(fit.information[fit.rate > 0]).sum() / 2
        return -total

    best = optimize.minimize_scalar(cost, bounds=np.log([1e-5, 10]), method="bounded", options={"xatol": 1e-3})
    return float(np.exp(best.x))


def _fit(counts: np.ndarray, sizes: np.ndarray, dispersion: float) -> _Fit:
    width = max(_BLOCK // len(counts), 16)
    starts = range(0, counts.shape[1], width)
    fits = [_fit_block(np.ascontiguousarray(counts[:, at : at + width]), sizes, dispersion) for at in starts]
    return _Fit(*map(np.concatenate, zip(*fits, strict=True)))


def _fit_block(counts: np.ndarray, sizes: np.ndarray, dispersion: float) -> _Fit:
    totals = counts.sum(axis=0)
    rate = totals / sizes.sum()
    for _ in range(100):
        weights = 1 / (1 + np.outer(dispersion * sizes, rate))
        exposure = sizes @ weights
        previous, rate = rate, np.einsum("ij,ij->j", weights, counts) / exposure
        if (np.abs(rate - previous) <= 1e-6 * rate).all():
            break
    penalty = np.einsum("ij,ij->j", counts + 1 / dispersion, np.log1p(np.outer(dispersion * sizes, rate)))
    return _Fit(rate, np.log(sizes) @ counts + special.xlogy(totals, rate) - penalty, rate * exposure)


def _poisson_p(counts: np.ndarray, sizes: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """The likelihood ratio test with no overdispersion. No p-value deserves to be smaller."""
    sides = np.array([inside, ~inside], dtype=float)
    observed = sides @ counts
    expected = np.outer(sides @ sizes / sizes.sum(), observed.sum(axis=0))
    return special.chdtrc(1, np.maximum(2 * special.rel_entr(observed, expected).sum(axis=0), 0))
