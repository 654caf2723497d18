"""Figures of which features stand out, and how steadily they are chosen."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from methylmark.plot.style import CASE_COLOR, CONTROL_COLOR, MOST_VECTORS, axes_or_new, legend, short, styled

_MUTED = "#b5b5b5"
_CELLS = 250  # across a volcano; one dot stands for all in its cell
_LEAST_P = 1e-300


@styled
def volcano(differential: pd.DataFrame, *, highlight: Sequence[str] = (), ax: Axes | None = None) -> Axes:
    """Each feature's log2 fold change against its p-value, with rings on the features to `highlight`.

    The table has ``log2_fold_change``, ``p`` and ``significant``, as a discovery's ``differential``.
    """
    ax = axes_or_new(ax)
    x, y = differential["log2_fold_change"].to_numpy(), -np.log10(np.maximum(differential["p"].to_numpy(), _LEAST_P))
    tested, significant = np.isfinite(x + y), differential["significant"].to_numpy(dtype=bool)
    groups = [
        ("Not significant", ~significant, _MUTED, "o"),
        ("Lower in cases", significant & (x < 0), CONTROL_COLOR, "v"),
        ("Higher in cases", significant & (x > 0), CASE_COLOR, "^"),
    ]
    cell = _cells(np.where(tested, x, 0)) * (_CELLS + 1) + _cells(np.where(tested, y, 0))
    for name, members, color, marker in groups:
        rows = np.flatnonzero(members & tested)
        shown, label = rows[~pd.Index(cell[rows]).duplicated()], f"{name} ({len(rows):,})"
        look = {"color": color, "marker": marker, "s": 26 if len(x) < 500 else 12, "linewidth": 0}
        look["rasterized"] = len(shown) > MOST_VECTORS
        sns.scatterplot(x=x[shown], y=y[shown], label=label, legend=False, ax=ax, **look)
    if (ringed := differential.index.isin(highlight)).any():
        ax.plot(x[ringed], y[ringed], "o", color="black", markerfacecolor="none", markeredgewidth=0.7, label="Panel")
    ax.set(xlabel="log2 fold change", ylabel="-log10 p")
    legend(ax, "above")
    return ax


@styled
def selection_frequency(
    shares: pd.Series,
    *,
    highlight: Sequence[str] = (),
    cutoff: float | None = None,
    top: int = 20,
    ax: Axes | None = None,
) -> Axes:
    """The share of folds that chose each of the `top` features. Those to `highlight`, the final panel's, are dark."""
    shown = shares[shares > 0].sort_values(ascending=False, kind="stable").head(top)
    ax = axes_or_new(ax, (5.2, 1.4 + 0.19 * len(shown)))
    dark = shown.index.isin(highlight) | (len(highlight) == 0)
    ax.barh(range(len(shown)), shown, color=np.where(dark, CONTROL_COLOR, _MUTED), height=0.75)
    ax.set_yticks(range(len(shown)), [short(name, 24) for name in shown.index], fontsize="small")
    ax.set(xlabel="Share of folds that chose it", xlim=(0, 1), ylim=(len(shown) - 0.4, -0.6))
    if cutoff is not None:
        ax.axvline(cutoff, linestyle=":", color="black")
    if len(highlight):
        handles = [Patch(color=CONTROL_COLOR, label="In the panel"), Patch(color=_MUTED, label="Not in it")]
        legend(ax, "above", handles=handles)
    return ax


def _cells(values: np.ndarray) -> np.ndarray:
    return ((values - values.min()) * (_CELLS / (np.ptp(values) or 1))).astype(np.int64)
