"""The decision curve."""

import pandas as pd
from matplotlib.axes import Axes

from methylmark.evaluate.decision import EVERYONE
from methylmark.plot.style import GUIDE_COLOR, axes_or_new, legend, line_style, short, styled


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
