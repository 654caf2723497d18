"""How a plasma panel's sensitivity grows with the tumour fraction and the depth."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter

from methylmark.plot.style import GUIDE_COLOR, MARKERS, axes_or_new, legend, line_style, styled


@styled
def detection(table: pd.DataFrame, *, target: float | None = 0.8, ax: Axes | None = None) -> Axes:
    """Sensitivity against tumour fraction, from a design's ``sensitivity``: a colour per depth, a dash per scorer."""
    ax = axes_or_new(ax, (6.4, 4))
    colors = {depth: line_style(i)["color"] for i, depth in enumerate(table["depth"].unique())}
    looks = {
        scorer: {"linestyle": line_style(i)["linestyle"], "marker": MARKERS[i], "markersize": 4}
        for i, scorer in enumerate(table["scorer"].unique())
    }
    for (depth, scorer), rows in table.groupby(["depth", "scorer"], sort=False):
        ax.plot(rows["tumor_fraction"], rows["sensitivity"], color=colors[depth], **looks[scorer])
    if target is not None:
        ax.axhline(target, linestyle=":", color=GUIDE_COLOR)
    ax.set(xscale="log", xlabel="Tumour fraction (simulated)", ylabel="Sensitivity", ylim=(-0.02, 1.02))
    ax.set_xticks(table["tumor_fraction"].unique()[:: table["tumor_fraction"].nunique() // 10 + 1])
    ax.xaxis.set_major_formatter(
        FuncFormatter(lambda fraction, _: f"{100 * fraction:.2g}%" if fraction < 1 else "100%")
    )
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    handles = [Line2D([], [], color=color, linewidth=4, label=f"{depth:g}x") for depth, color in colors.items()]
    handles += [Line2D([], [], color="#333333", label=scorer, **look) for scorer, look in looks.items()]
    legend(ax, None, handles=handles)
    return ax
