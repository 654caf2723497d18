"""Samples in two dimensions, coloured by a label or a covariate."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from anndata import AnnData
from matplotlib.axes import Axes

from methylmark.evaluate.characteristics import as_categories, is_measurement
from methylmark.plot.style import MARKERS, PALETTE, SEQUENTIAL, axes_or_new, by_sample, legend, short, styled
from methylmark.preprocess.embedding import embed
from methylmark.schema import find_name

_UNKNOWN_COLOR = "#c4c4c4"
_MOST_CLASSES = 16


def pca(data: AnnData, color: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The first two principal components, coloured by a column of ``obs``."""
    column = _column(data, color)
    return embedding(embed(data, "pca"), column, ax=ax)


def umap(data: AnnData, color: str | None = None, *, random_state: int = 0, ax: Axes | None = None) -> Axes:
    """A UMAP, coloured by a column of ``obs``. For several colourings, `embed` once and call `embedding` for each."""
    column = _column(data, color)
    return embedding(embed(data, "umap", random_state=random_state), column, ax=ax)


@styled
def embedding(
    points: pd.DataFrame, color: Any = None, *, order: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """A table's first two columns. `color` has a class or a measurement per sample; a Series is matched by id.

    Classes differ in shape as well as colour. Samples with no value are grey, as are those past the 16th class.
    """
    ax = axes_or_new(ax, (5.4, 4))
    x, y = points.iloc[:, :2].to_numpy().T
    dots: dict[str, Any] = {
        "s": float(np.interp(len(x), [20, 1000], [44, 10])),
        "linewidth": 0,
        "alpha": 0.85,
        "ax": ax,
    }
    values = pd.Series(np.zeros(len(x), dtype=int)) if color is None else by_sample(color, points.index)
    title = "" if values.name is None else short(values.name)
    if is_measurement(values):
        known = values.notna().to_numpy()
        shades = values.to_numpy(dtype=float, na_value=np.nan)[known]
        drawn = ax.scatter(x[known], y[known], dots["s"], shades, cmap=SEQUENTIAL, linewidth=0)
        ax.figure.colorbar(drawn, cax=ax.inset_axes((1.03, 0.2, 0.035, 0.6)), label=title)
    else:
        classes = as_categories(values)
        names = list(order or classes.cat.categories)[:_MOST_CLASSES]
        known = classes.isin(names).to_numpy()
        for number, name in enumerate(names):
            members, turn = (classes == name).to_numpy(), number // len(PALETTE)
            look = {"color": PALETTE[number % len(PALETTE)], "marker": MARKERS[(number + turn) % len(MARKERS)]}
            sns.scatterplot(x=x[members], y=y[members], label=short(name, 22), legend=False, **look, **dots)
    if not known.all():
        sns.scatterplot(x=x[~known], y=y[~known], color=_UNKNOWN_COLOR, label="other", legend=False, zorder=0.5, **dots)
    ax.set(xlabel=points.columns[0], ylabel=points.columns[1], xticks=[], yticks=[])
    if color is not None and not is_measurement(values):
        legend(ax, "above", title=title)
    return ax


def _column(data: AnnData, name: str | None) -> pd.Series | None:
    return None if name is None else data.obs[find_name(name, data.obs.columns, what="sample sheet column")]
