"""The copy-number fit behind a tumour fraction."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from methylmark.plot.style import GUIDE_COLOR, PALETTE, axes_or_new, short, styled

_COLORS = {1: PALETTE[0], 2: GUIDE_COLOR, 3: PALETTE[4], 4: PALETTE[1], 5: PALETTE[3]}


@styled
def copy_number_fit(bins: pd.DataFrame, *, title: str = "", ax: Axes | None = None) -> Axes:
    """Each bin's log2 ratio, coloured by its copies in the tumour, under the level that the model expects."""
    ax = axes_or_new(ax, (11, 3.4))
    x = along_genome(bins, ax)
    for copies, color in _COLORS.items():
        if (chosen := bins["copies"] == copies).any():
            label = f"{copies} cop{'y' if copies == 1 else 'ies'}"
            ax.plot(x[chosen], bins["log2_ratio"][chosen], ".", markersize=2.5, color=color, label=label)
    ax.plot(x, bins["expected"], "s", markersize=0.7, color="black", label="Model")
    reach = max(1.2 * bins["expected"].abs().max(), 1.5 * np.quantile(bins["log2_ratio"].abs(), 0.99), 0.3)
    ax.set(ylabel="log2 ratio", ylim=(-reach, reach), title=short(title, 110))
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), markerscale=4, fontsize="small")
    return ax


def along_genome(bins: pd.DataFrame, ax: Axes) -> np.ndarray:
    """Lay the chromosomes of some bins along the x axis, and return where each bin's middle lies."""
    chroms = bins["chrom"].astype(str)
    lengths = bins["end"].groupby(chroms, sort=False).max()
    starts = lengths.cumsum() - lengths
    ax.vlines(starts.iloc[1:], 0, 1, transform=ax.get_xaxis_transform(), color="#dddddd", linewidth=0.6, zorder=0)
    ax.set_xticks(starts + lengths / 2, [name.removeprefix("chr") for name in lengths.index], fontsize="x-small")
    ax.tick_params(axis="x", length=0)
    ax.set(xlabel="Chromosome", xlim=(0, lengths.sum()))
    return (chroms.map(starts) + (bins["start"] + bins["end"]) / 2).to_numpy()
