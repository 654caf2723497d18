"""Figures of a clinical model: how stable its predictors are, and how useful and how true its risks."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from methylmark.evaluate.decision import EVERYONE
from methylmark.plot.style import CASE_COLOR, GUIDE_COLOR, axes_or_new, legend, line_style, short, styled


@styled
def selection_frequency(frequency: pd.Series, *, chosen: list[str], cutoff: float, ax: Axes | None = None) -> Axes:
    """A bar per predictor, for the share of bootstraps that selected it. Those `chosen` are coloured."""
    ax = axes_or_new(ax, (6, 1 + 0.22 * len(frequency)))
    colors = np.where(frequency.index.isin(chosen), CASE_COLOR, GUIDE_COLOR)
    ax.barh(range(len(frequency)), frequency, color=colors, tick_label=[short(name, 36) for name in frequency.index])
    ax.axvline(cutoff, linestyle=":", color="black")
    ax.set(xlabel="Share of bootstraps", xlim=(0, 1), ylim=(len(frequency) - 0.4, -0.6))
    return ax


@styled
def net_benefit(curves: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """A `decision_curve`."""
    ax = axes_or_new(ax)
    for number, name in enumerate(curves.columns.drop(EVERYONE)):
        ax.plot(curves.index, curves[name], label=short(name), **line_style(number))
    ax.plot(curves.index, curves[EVERYONE], color=GUIDE_COLOR, label="Act on everyone")
    ax.axhline(0, linestyle=":", color="black", label="Act on nobody")
    top = max(curves.to_numpy().max(), 0.01)
    ax.set(xlabel="Risk at which to act", ylabel="Net benefit", xlim=(0, 1), ylim=(-0.2 * top, 1.35 * top))
    legend(ax, "upper right", ncols=2)
    return ax


@styled
def bootstrap_calibration(curve: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """The smoothed share of cases at each ``predicted`` risk: ``apparent``, and ``corrected`` for optimism."""
    ax = axes_or_new(ax, (4.6, 4.4))
    ax.plot([0, 1], [0, 1], ":", color=GUIDE_COLOR)
    for number, name in enumerate(("corrected", "apparent")):
        ax.plot(curve["predicted"], curve[name].clip(0, 1), label=name.capitalize(), **line_style(number))
    ax.set(xlabel="Predicted risk", ylabel="Share of cases", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
    legend(ax, "upper left")
    return ax
