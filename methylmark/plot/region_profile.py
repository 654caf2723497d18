"""Methylation along one region."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from methylmark.plot.style import CASE_COLOR, CONTROL_COLOR, axes_or_new, short, styled


@styled
def region_profile(
    betas: pd.DataFrame,
    is_case: np.ndarray,
    *,
    names: tuple[str, str] = ("control", "case"),
    chrom: str = "",
    span: tuple[int, int] | None = None,
    title: str = "",
    ax: Axes | None = None,
) -> Axes:
    """Each class's median beta and interquartile range at each CpG, with the region's `span` shaded.

    `betas` is samples x CpGs, with 0-based positions as its column names.
    """
    ax = axes_or_new(ax, (5.5, 3))
    betas = betas.sort_index(axis=1)
    for is_member, name, color, marker in zip((0, 1), names, (CONTROL_COLOR, CASE_COLOR), "os", strict=True):
        low, median, high = betas[np.asarray(is_case) == is_member].quantile([0.25, 0.5, 0.75]).to_numpy()
        arms = [median - low, high - median]
        ax.errorbar(betas.columns + 1, median, arms, color=color, marker=marker, markersize=4, label=short(name))
    if span is not None:
        ax.axvspan(span[0] - 10, span[1] + 10, color="#000000", alpha=0.07, linewidth=0)
    ax.xaxis.set_major_locator(MaxNLocator(3, integer=True))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.set(xlabel=f"Position on {chrom}" if chrom else "Position", ylabel="Beta", ylim=(-0.03, 1.03))
    ax.set_title(short(title, 44))
    ax.legend(fontsize="small")
    return ax
