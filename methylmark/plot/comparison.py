"""Figures that set an AUC beside others: those of other methods, or of shuffled labels."""

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from methylmark.plot.style import (
    CASE_COLOR,
    GUIDE_COLOR,
    MARKERS,
    axes_or_new,
    legend,
    line_style,
    short,
    styled,
)


@styled
def auc_intervals(table: pd.DataFrame, *, y: str = "method", hue: str = "dataset", ax: Axes | None = None) -> Axes:
    """Each row's ``auc``, with a line from ``auc_low`` to ``auc_high``: one contrast of a benchmark's ``table``."""
    ax = axes_or_new(ax, (7.5, 1.2 + 0.22 * len(table)))
    rows, names = pd.factorize(table[y])
    shades, groups = pd.factorize(table[hue])
    places = rows + (shades - (len(groups) - 1) / 2) * 0.75 / len(groups)
    for number, group in enumerate(groups):
        members, color = table[shades == number], line_style(number)["color"]
        at, marker = places[shades == number], MARKERS[number % len(MARKERS)]
        ax.hlines(at, members["auc_low"], members["auc_high"], color, linewidth=1.3)
        ax.plot(members["auc"], at, marker, color=color, markersize=5, label=short(group))
    if table["auc_low"].min() < 0.55:
        ax.axvline(0.5, linestyle=":", color=GUIDE_COLOR)
    ax.set_yticks(range(len(names)), [short(name, 34) for name in names])
    ax.set(xlabel="AUC", ylim=(len(names) - 0.5, -0.5))
    legend(ax, None)
    return ax


@styled
def permutation_null(null: np.ndarray, observed: float, *, ax: Axes | None = None) -> Axes:
    """The AUCs that shuffled labels gave, and the one that the true labels gave."""
    ax = axes_or_new(ax, (5.2, 3.2))
    sns.histplot(x=null, bins=40, binrange=(0, 1), element="step", color=GUIDE_COLOR, label="Shuffled labels", ax=ax)
    ax.axvline(observed, color=CASE_COLOR, linewidth=2, label=f"True labels: {observed:.3f}")
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="Nested AUC", ylabel="Permutations", xlim=(-0.02, 1.02))
    legend(ax, "above")
    return ax
