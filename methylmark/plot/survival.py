"""Kaplan-Meier curves."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from methylmark.evaluate.survival import checked_outcome, kaplan_meier, log_rank
from methylmark.plot.style import axes_or_new, class_order, legend, line_style, short, styled


@styled
def survival_curves(time: Any, event: Any, groups: Any = None, *, xlabel: str = "Time", ax: Axes | None = None) -> Axes:
    """Each group's curve with its 95% band and censored patients, the numbers at risk, and the log-rank test."""
    samples = pd.Series(time).index
    time, event = checked_outcome(time, event)
    groups, names = class_order(["all"] * len(time) if groups is None else groups, samples, None)
    ax, known = axes_or_new(ax, (5.5, 4.4)), pd.notna(groups)
    ax.set(xlim=(0, max(time.max(), 1e-9) * 1.02), ylim=(0, 1.03), xlabel=short(xlabel, 60), ylabel="Free of the event")
    ticks = [tick for tick in ax.get_xticks() if 0 <= tick <= time.max()]
    for number, name in enumerate(names):
        curve, style = kaplan_meier(time[groups == name], event[groups == name]), line_style(number)
        steps, lost = curve.at(np.r_[0, curve.table.index]), curve.table[curve.table["censored"] > 0]
        ax.step(steps.index, steps["survival"], where="post", label=short(name), **style)
        ax.fill_between(steps.index, steps["low"], steps["high"], step="post", color=style["color"], alpha=0.12, lw=0)
        ax.plot(lost.index, lost["survival"], "|", color=style["color"])
        for tick, count in curve.at(ticks)["at_risk"].items():
            _below(ax, str(count), tick, number, color=style["color"], ha="center")
    _below(ax, "At risk", 0, -1, ha="center")
    p = log_rank(time[known], event[known], groups[known]).p
    legend(ax, title=None if np.isnan(p) else f"Log-rank p = {p:.2g}")
    return ax


def _below(ax: Axes, text: str, x: float, row: int, **style: Any) -> None:
    place: dict[str, Any] = {
        "xycoords": ax.get_xaxis_transform(),
        "xytext": (0, -48 - 12 * row),
        "textcoords": "offset points",
    }
    ax.annotate(text, (x, 0), fontsize="small", annotation_clip=False, **place, **style)
