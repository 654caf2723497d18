"""Box plots of markers and of scores, by class, with every sample as a dot."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from methylmark.plot.style import (
    GUIDE_COLOR,
    MOST_VECTORS,
    axes_or_new,
    class_colors,
    class_order,
    legend,
    short,
    styled,
    width_in_inches,
    wrapped,
)

_MOST_DOTS = 1000  # in one box; more only hide it
_BOX_WIDTH = 0.8
_SLANT: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}


@styled
def marker_boxes(
    values: pd.DataFrame,
    labels: Any,
    *,
    order: Sequence[str] | None = None,
    p: Any = None,
    ylabel: str = "Beta",
    ax: Axes | None = None,
) -> Axes:
    """Each marker's values by class: quartiles, whiskers to 1.5 times their range, and the samples.

    `values` is samples x markers. `labels` has each row's class; a Series is matched by sample id. `order` lists
    the classes, controls first. `p` has a p-value to print above each marker.
    """
    ax = axes_or_new(ax, (min(max(2.6 + 0.65 * values.shape[1], 4), 14), 3.8))
    labels, order = class_order(labels, values.index, order)
    width, colors = _BOX_WIDTH / len(order), class_colors(order)
    for number, name in enumerate(order):
        places = np.arange(values.shape[1]) + (number - (len(order) - 1) / 2) * width
        _boxes(ax, values[labels == name].to_numpy(dtype=float), places, width * 0.85, colors[name])
    for place, value in enumerate([] if p is None else np.asarray(p, dtype=float)):
        text = "" if np.isnan(value) else f"p = {value:.2g}" if values.shape[1] <= 4 else f"{value:.1g}"
        ax.text(place, 1.01, text, transform=ax.get_xaxis_transform(), ha="center", va="bottom", fontsize="x-small")
    _name_places(ax, [short(name, 22) for name in values.columns])
    ax.set_ylabel(ylabel)
    legend(
        ax,
        "above" if p is None else None,
        handles=[Patch(color=color, label=short(name)) for name, color in colors.items()],
    )
    return ax


@styled
def score_boxes(
    scores: Any,
    labels: Any,
    *,
    order: Sequence[str] | None = None,
    threshold: float | None = None,
    ylabel: str = "Score",
    ax: Axes | None = None,
) -> Axes:
    """One value per sample by class, such as plasma scores or tumour fractions. Missing values are not counted."""
    scores = pd.Series(scores, dtype=float)
    labels, order = class_order(labels, scores.index, order)
    ax = axes_or_new(ax, (min(max(1.8 + 0.9 * len(order), 3.6), 14), 3.8))
    for place, (name, color) in enumerate(class_colors(order).items()):
        _boxes(ax, scores[labels == name].to_numpy()[:, None], np.array([place]), 0.6, color)
    if threshold is not None:
        ax.axhline(threshold, linestyle="--", color=GUIDE_COLOR, label="Threshold")
    letters = max(int(width_in_inches(ax) / len(order) / 0.11), 10)
    _name_places(
        ax, [f"{wrapped(short(name, 2 * letters), letters)}\nn = {scores[labels == name].count():,}" for name in order]
    )
    ax.set_ylabel(ylabel)
    legend(ax, "above")
    return ax


def _boxes(ax: Axes, values: np.ndarray, places: np.ndarray, width: float, color: str) -> None:
    """A box for each column. They share a few artists: seaborn's own boxes, one artist a line, draw far slower."""
    measured = np.isfinite(values).any(axis=0)
    values, places = np.where(np.isfinite(values), values, np.nan)[:, measured], places[measured]
    if not measured.any():
        return
    low, median, high = np.nanquantile(values, [0.25, 0.5, 0.75], axis=0)
    near = np.where(np.abs(values - (low + high) / 2) <= 2 * (high - low) + 1e-12, values, np.nan)
    bottom, top, left, right = np.nanmin(near, axis=0), np.nanmax(near, axis=0), places - width / 2, places + width / 2
    lines: dict[str, Any] = {"colors": "#333333", "linewidth": 0.8, "zorder": 3}
    ax.vlines(np.r_[places, places, left, right], np.r_[bottom, high, low, low], np.r_[low, top, high, high], **lines)
    ax.hlines(np.r_[low, high], np.r_[left, left], np.r_[right, right], **lines)
    ax.hlines(median, left, right, colors=lines["colors"], linewidth=2, zorder=3)
    rng = np.random.default_rng(0)
    shown = rng.permutation(values)[:_MOST_DOTS]
    x = places + rng.uniform(-0.4, 0.4, shown.shape) * width
    size, alpha = np.interp(len(shown), [10, 300], [24, 5]), np.interp(len(shown), [10, 300], [0.9, 0.45])
    sns.scatterplot(x=x.ravel(), y=shown.ravel(), color=color, s=size, alpha=alpha, linewidth=0, ax=ax)
    ax.collections[-1].set_rasterized(shown.size > MOST_VECTORS)


def _name_places(ax: Axes, names: list[str]) -> None:
    longest = max(len(line) for name in names for line in name.splitlines() or [""])
    room = width_in_inches(ax) / len(names)
    ax.set_xticks(range(len(names)), names, **(_SLANT if longest * 0.085 > room else {}))
    ax.set_xlim(-0.55, len(names) - 0.45)
