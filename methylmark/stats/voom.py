"""Moderated t tests of counts, with precision weights from their mean-variance trend (voom; Law et al. 2014)."""

from dataclasses import dataclass

import numpy as np

from methylmark.stats.lowess import lowess
from methylmark.stats.moderated import ModeratedT, moderate

_BLOCK = 1 << 17  # counts worked on at once, so that they stay in the processor's cache


@dataclass(frozen=True)
class Voom:
    """A weighted fit of one mean per group. The first two arrays are groups x features."""

    means: np.ndarray  # log2 counts per million
    precisions: np.ndarray  # the sum of each group's weights
    variance: np.ndarray
    residual_df: int

    def against_the_rest(self, group: int) -> ModeratedT:
        """Test one group against the mean of the other groups' means, as limma's ``contrasts.fit`` and ``eBayes``."""
        contrast = np.full(len(self.means), -1 / (len(self.means) - 1))
        contrast[group] = 1
        df = np.full(len(self.variance), self.residual_df)
        return moderate(contrast @ self.means, contrast**2 @ (1 / self.precisions), self.variance, df)


def voom(counts: np.ndarray, groups: np.ndarray, sizes: np.ndarray) -> Voom:
    """Fit `counts` (samples x features) by `groups` (0, 1, ...), given each sample's library size."""
    members = (np.arange(groups.max() + 1)[:, None] == groups).astype(float)
    df = len(groups) - len(members)
    log_millions = np.log2((sizes + 1) / 1e6)[:, None]
    width = max(_BLOCK // len(groups), 1)
    blocks = [slice(start, start + width) for start in range(0, counts.shape[1], width)]

    def log_cpm(block: slice) -> np.ndarray:
        return np.log2(counts[:, block] + np.float64(0.5)) - log_millions

    means, precisions = np.empty((2, len(members), counts.shape[1]))
    variance = np.empty(counts.shape[1])
    n = members.sum(axis=1)
    for block in blocks:
        values = log_cpm(block)
        means[:, block] = members @ values / n[:, None]
        variance[block] = ((values - means[groups, block]) ** 2).sum(axis=0) / df

    seen = counts.any(axis=0)
    abundance = (n @ means / n.sum() + log_millions.mean())[seen]
    trend = lowess(abundance, variance[seen] ** 0.25, span=0.5)
    for block in blocks:
        values = log_cpm(block)
        weights = 1 / np.square(np.square(trend(means[groups, block] + log_millions)))
        precisions[:, block] = members @ weights
        means[:, block] = members @ (weights * values) / precisions[:, block]
        variance[block] = (weights * (values - means[groups, block]) ** 2).sum(axis=0) / df
    return Voom(means, precisions, variance, df)
