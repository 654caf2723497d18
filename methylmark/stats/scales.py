"""Betas and M-values."""

import numpy as np

# Betas of exactly 0 or 1 have infinite M-values; arrays resolve nothing this close to either end.
BETA_MARGIN = 1e-4


def beta_to_m(beta: np.ndarray) -> np.ndarray:
    """``log2(beta / (1 - beta))``, finite at 0 and 1. NaN and the float type are kept."""
    odds = np.clip(beta, BETA_MARGIN, 1 - BETA_MARGIN)
    odds /= 1 - odds
    return np.log2(odds)


def m_to_beta(m: np.ndarray) -> np.ndarray:
    """The inverse of `beta_to_m`."""
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp2(-m))
