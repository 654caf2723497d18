"""Hiding small counts of patients, and the figures from which they could be worked out. Zero is not small."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

HIDDEN = "hidden"

_ROUNDED_TO = 10


def is_small(min_count: int, *counts: ArrayLike) -> np.ndarray:
    """Where any of some counts is from 1 to just under `min_count`."""
    stacked = np.round(np.array(np.broadcast_arrays(*counts), dtype=float))
    return np.asarray(((stacked > 0) & (stacked < min_count)).any(axis=0))


def hidden_parts(min_count: int, *counts: ArrayLike, already: np.ndarray | bool = False) -> np.ndarray:
    """Which parts of a known whole to hide: the small ones, and enough others that their sum is not small."""
    hide = is_small(min_count, *counts) | already
    for part in np.argsort(np.asarray(counts[0]), kind="stable"):
        hide[part] |= is_small(min_count, *(np.asarray(count)[hide].sum() for count in counts))
    return hide


def blanked(table: pd.DataFrame, rows: np.ndarray, *, keep: tuple[str, ...] = ()) -> pd.DataFrame:
    """A copy in which some rows' counts read ``hidden`` and their other numbers are empty, but for `keep`."""
    shown = table.copy()
    for name in table.select_dtypes("number").columns.difference(keep):
        is_count = pd.api.types.is_integer_dtype(table[name])
        shown[name] = table[name].astype(object).mask(rows, HIDDEN) if is_count else table[name].mask(rows)
    return shown


def shown_attrition(attrition: pd.DataFrame, min_count: int) -> pd.DataFrame:
    """The attrition table. Its rows add up, so once one count is hidden, the rest are rounded."""
    counts = attrition.select_dtypes("number")
    if not is_small(min_count, counts).any():
        return attrition

    def shown(count: int) -> str:
        rounded = f"~{max(round(count / _ROUNDED_TO), 1) * _ROUNDED_TO}"
        return "0" if not count else f"<{min_count}" if count < min_count else rounded

    return attrition.assign(**counts.map(shown))


def shown_balance(balance: pd.DataFrame, matched: np.ndarray, min_count: int) -> pd.DataFrame:
    """The table of balance, given the matched cohort's labels. Its share of men is a count in disguise."""
    sizes = np.bincount(matched, minlength=2)
    men = balance.loc["male", ["matched_controls", "cases"]].to_numpy(dtype=float) * sizes
    return blanked(balance, (balance.index == "male") & is_small(min_count, men, sizes - men).any())


def shown_phewas(phewas: pd.DataFrame, min_count: int) -> pd.DataFrame:
    """The PheWAS, less the codes that few patients have at all, unless they entered the model.

    An odds ratio or an exact p would give a small count away, so such rows keep only p's nearest power of ten.
    """
    phewas = phewas[~is_small(min_count, phewas["cases"] + phewas["controls"]) | phewas["significant"]]
    cells = [phewas[name] for name in ("cases", "controls")]
    small = is_small(min_count, *cells, phewas["of_cases"] - cells[0], phewas["of_controls"] - cells[1])
    shown = blanked(phewas, small)
    shown["p"] = phewas["p"].mask(small, 10 ** np.round(np.log10(phewas["p"].clip(lower=1e-300))))
    return shown.sort_index().sort_values("p", kind="stable")  # the first order would rank the hidden values
