"""Expression on a log2 scale. Each sample is transformed by itself, so one new patient gets the same values."""

import numpy as np


def noise_scale(intensities: np.ndarray) -> np.ndarray:
    """Each row's background noise: the root mean square of its negative values, and at least 2."""
    below = np.fmin(intensities, 0)
    squares = np.einsum("ij,ij->i", below, below, dtype=np.float64)
    return np.maximum(np.sqrt(squares / np.maximum((below < 0).sum(axis=1), 1)), 2)


def soft_log2(intensities: np.ndarray, noise: np.ndarray | None = None) -> np.ndarray:
    """``log2((x + sqrt(x^2 + noise^2)) / 2)`` of samples x features: log2 above the noise, and linear through it.

    Background correction leaves negative values. A floor would tie them, and a plain logarithm would turn the
    noise around zero into the largest fold changes.
    """
    noise = (noise_scale(intensities) if noise is None else noise).astype(np.float32)[:, None]
    return np.arcsinh(intensities / noise) / np.float32(np.log(2)) + np.log2(noise / 2)


def log_cpm(counts: np.ndarray, library_sizes: np.ndarray) -> np.ndarray:
    """Log2 counts per million of samples x features, with voom's half a count."""
    return np.log2((counts + 0.5) / (library_sizes[:, None] + 1) * 1e6)
