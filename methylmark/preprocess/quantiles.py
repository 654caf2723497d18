"""Quantile normalisation to a reference that can be frozen, with ties and missing values as limma treats them."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Quantiles:
    """Each sample's own distribution, kept so that any set of samples can be the reference at little cost."""

    places: np.ndarray  # samples x features: where each value lies in its sample, from 0 to 1
    spread: np.ndarray  # samples x features: each sample's values in order, stretched over any missing ones

    @classmethod
    def of(cls, X: np.ndarray) -> "Quantiles":
        """From samples x features, with NaN for missing."""
        places, spread = np.full(X.shape, np.nan), np.full(X.shape, np.nan, np.float32)
        for i, sample in enumerate(X):
            observed = np.flatnonzero(~np.isnan(sample))
            if len(observed) > 1:
                distinct, codes, counts = np.unique(sample[observed], return_inverse=True, return_counts=True)
                places[i, observed] = (counts.cumsum() - (counts + 1) / 2)[codes] / (len(observed) - 1)
                spread[i] = _read_off(np.repeat(distinct, counts), np.linspace(0, 1, X.shape[1]))
        return cls(places, spread)

    def reference(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The mean distribution of some samples."""
        return np.asarray(np.nanmean(self.spread[rows], axis=0, dtype=np.float64), dtype=np.float32)

    def normalized(self, reference: np.ndarray) -> np.ndarray:
        """Every sample, given the distribution `reference`."""
        return _read_off(reference, self.places).astype(np.float32)


def quantile_normalize(X: np.ndarray, reference: np.ndarray | None = None) -> np.ndarray:
    """Give each row of `X` the distribution `reference`: by default the rows' mean, as limma's normalizeQuantiles."""
    quantiles = Quantiles.of(np.asarray(X))
    return quantiles.normalized(quantiles.reference() if reference is None else reference)


def _read_off(ordered: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Linear interpolation on an even grid, which needs no search."""
    at = places * (len(ordered) - 1)
    below = np.clip(np.nan_to_num(at).astype(np.intp), 0, len(ordered) - 2)
    return ordered[below] + (at - below) * np.diff(ordered)[below]
