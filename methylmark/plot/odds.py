"""The forest plot of odds ratios."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from methylmark.plot.style import CASE_COLOR, CONTROL_COLOR, GUIDE_COLOR, axes_or_new, short, styled

_WIDEST = 1e4  # an interval beyond this runs off the axis, so that the others stay legible


@styled
def odds_ratios(table: pd.DataFrame, *, xlabel: str = "Odds ratio (95% interval)", ax: Axes | None = None) -> Axes:
    """A row per feature, from a table of ``odds_ratio``, ``odds_ratio_low`` and ``odds_ratio_high`` by name."""
    ax = axes_or_new(ax, (5.5, 1.2 + 0.28 * len(table)))
    ratio, low, high = (
        table[["odds_ratio", "odds_ratio_low", "odds_ratio_high"]].clip(1 / _WIDEST, _WIDEST).to_numpy().T
    )
    rows, colors = np.arange(len(table)), np.where(ratio > 1, CASE_COLOR, CONTROL_COLOR).tolist()
    ax.axvline(1, linestyle=":", color=GUIDE_COLOR)
    ax.hlines(rows, low, high, colors=colors or None)
    ax.scatter(ratio, rows, c=colors or None, s=22, zorder=3)
    ax.set(xscale="log", xlabel=xlabel, ylim=(max(len(table), 1) - 0.4, -0.6))
    ax.set_yticks(rows, [short(name, 40) for name in table.index])
    least, most = min(ax.get_xlim()[0], 0.45), max(ax.get_xlim()[1], 2.2)
    ax.set_xlim(least, most)
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if most / least < 300 else (1,)))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())
    return ax
