"""Figures of how well a model does."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from methylmark.evaluate.evaluation import Evaluation
from methylmark.evaluate.metrics import roc_curve
from methylmark.plot.style import GUIDE_COLOR, axes_or_new, short, styled


@styled
def roc(evaluations: Evaluation | Mapping[str, Evaluation], *, ax: Axes | None = None) -> Axes:
    """ROC curves, each the mean over its folds, with a dot at the threshold's sensitivity and specificity."""
    ax = axes_or_new(ax, (4.6, 4.4))
    named = {"": evaluations} if isinstance(evaluations, Evaluation) else evaluations
    grid = np.linspace(0, 1, 501)
    for name, evaluation in named.items():
        curves = [roc_curve(fold["is_case"], fold["score"]) for _, fold in evaluation.predictions.groupby("fold")]
        mean = np.mean([np.interp(grid, 1 - c.specificity[::-1], c.sensitivity[::-1]) for c in curves], axis=0)
        label = f"{short(name)}{': ' if name else ''}AUC {evaluation.auc:.2f}"
        (line,) = ax.plot(np.r_[0, grid], np.r_[0, mean], label=label + " (optimistic)" * evaluation.optimistic)
        ax.plot(1 - evaluation.specificity, evaluation.sensitivity, "o", color=line.get_color())
    ax.plot([0, 1], [0, 1], ":", color=GUIDE_COLOR)
    ax.set(xlabel="1 - specificity", ylabel="Sensitivity", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
    ax.legend(loc="lower right", fontsize="small")
    return ax


@styled
def auc_by_size(
    curves: pd.DataFrame | Mapping[str, pd.DataFrame], *, chosen: int | None = None, ax: Axes | None = None
) -> Axes:
    """The mean AUC at each panel size, in a band of one standard deviation over the splits.

    A curve is a table indexed by size, with ``auc`` and ``sd``, as a discovery's ``curve``.
    """
    ax = axes_or_new(ax)
    named = {"": curves} if isinstance(curves, pd.DataFrame) else curves
    for name, curve in named.items():
        (line,) = ax.plot(curve.index, curve["auc"], marker="o" if len(curve) < 15 else "", label=short(name, 40))
        low, high = curve["auc"] - curve["sd"], np.minimum(curve["auc"] + curve["sd"], 1)
        ax.fill_between(curve.index, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
    if chosen is not None:
        ax.axvline(chosen, linestyle=":", color=GUIDE_COLOR, label=f"Chosen size: {chosen}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel="Features in the panel", ylabel="AUC")
    if chosen is not None or any(named):
        ax.legend(loc="lower right", fontsize="small")
    return ax
