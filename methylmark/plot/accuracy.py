"""Figures of how well a model does."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TypeAlias

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from methylmark.evaluate.evaluation import Evaluation
from methylmark.evaluate.metrics import Roc, roc_curve
from methylmark.plot.style import GUIDE_COLOR, MARKERS, axes_or_new, legend, line_style, short, styled

Evaluations = Evaluation | Mapping[str, Evaluation]
Tables: TypeAlias = pd.DataFrame | Mapping[str, pd.DataFrame]

_GRID = np.linspace(0, 1, 501)
_UNIT = (-0.02, 1.02)


@styled
def roc(evaluations: Evaluations, *, ax: Axes | None = None) -> Axes:
    """ROC curves, each the mean over its folds, with a dot at the threshold's sensitivity and specificity."""
    ax = axes_or_new(ax, (4.6, 4.4))
    for number, name, evaluation in _named(evaluations):
        mean = _mean_curve(evaluation, lambda c: np.interp(_GRID, 1 - c.specificity[::-1], c.sensitivity[::-1]))
        label = _label(name, f"AUC {evaluation.auc:.2f}", evaluation)
        (line,) = ax.plot(np.r_[0, _GRID], np.r_[0, mean], label=label, **line_style(number))
        ax.plot(1 - evaluation.specificity, evaluation.sensitivity, "o", color=line.get_color())
    ax.plot([0, 1], [0, 1], ":", color=GUIDE_COLOR)
    ax.set(xlabel="1 - specificity", ylabel="Sensitivity", xlim=_UNIT, ylim=_UNIT, aspect="equal")
    legend(ax, "lower right")
    return ax


@styled
def precision_recall(evaluations: Evaluations, *, prevalence: float | None = None, ax: Axes | None = None) -> Axes:
    """Precision (PPV) against recall, each the mean over its folds, with the average precision (AP).

    Precision depends on how common cases are. It is shown for the cohort's own share, or for a `prevalence`.
    """
    ax = axes_or_new(ax, (4.6, 4.4))
    for number, name, evaluation in _named(evaluations):
        share = prevalence or float(evaluation.predictions["is_case"].mean())
        mean = _mean_curve(evaluation, partial(_precision, prevalence=share))
        label = _label(name, f"AP {mean[1:].mean():.2f}", evaluation)
        ax.plot(_GRID, mean, label=label, drawstyle="steps-pre", **line_style(number))
        ax.axhline(share, linestyle=":", color=GUIDE_COLOR)
    ax.set(xlabel="Recall (sensitivity)", ylabel="Precision (PPV)", xlim=_UNIT, ylim=_UNIT, aspect="equal")
    legend(ax, "lower left" if ax.dataLim.y0 > 0.25 else "best")
    return ax


@styled
def auc_by_size(curves: Tables, *, chosen: int | None = None, ax: Axes | None = None) -> Axes:
    """The mean AUC at each panel size, in a band of one standard deviation. A square marks each curve's first peak.

    A curve is a table indexed by size, with ``auc`` and ``sd``, as a discovery's ``curve``.
    """
    ax = axes_or_new(ax)
    named = {"": curves} if isinstance(curves, pd.DataFrame) else curves
    for number, (name, curve) in enumerate(named.items()):
        style, peak = line_style(number), curve["auc"].round(12).idxmax()
        ax.plot(curve.index, curve["auc"], marker="." if len(curve) < 15 else "", label=short(name, 40), **style)
        ax.plot(peak, curve["auc"][peak], "s", markerfacecolor="none", markersize=8, color=style["color"])
        low, high = curve["auc"] - curve["sd"], np.minimum(curve["auc"] + curve["sd"], 1)
        ax.fill_between(curve.index, low, high, color=style["color"], alpha=0.3 / (1 + len(named)), linewidth=0)
    if chosen is not None:
        ax.axvline(chosen, linestyle=":", color=GUIDE_COLOR, ymin=0.25, label=f"Chosen size: {chosen}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel="Features in the panel", ylabel="AUC")
    legend(ax, "lower right")
    return ax


@styled
def calibration(tables: Tables, *, ax: Axes | None = None) -> Axes:
    """The observed share of cases against the predicted risk, from `methylmark.evaluate.calibration_table`.

    A table without ``observed_low`` and ``observed_high``, such as a smoothed curve, is drawn as a plain line.
    """
    ax = axes_or_new(ax, (4.6, 4.4))
    named = {"": tables} if isinstance(tables, pd.DataFrame) else tables
    for number, (name, table) in enumerate(named.items()):
        style = line_style(number)
        marker = MARKERS[number % len(MARKERS)] if "observed_low" in table else ""
        ax.plot(table["predicted"], table["observed"], marker=marker, markersize=5, label=short(name), **style)
        if marker:
            ax.vlines(table["predicted"], table["observed_low"], table["observed_high"], style["color"], alpha=0.5)
    top = min(1.1 * max(ax.dataLim.x1, ax.dataLim.y1), 1) or 1  # the risks of a rare disease are all small
    ax.plot([0, top], [0, top], ":", color=GUIDE_COLOR)
    limits = (_UNIT[0] * top, _UNIT[1] * top)
    ax.set(xlabel="Predicted risk", ylabel="Observed share of cases", xlim=limits, ylim=limits, aspect="equal")
    legend(ax, "upper left")
    return ax


def _named(evaluations: Evaluations) -> Iterator[tuple[int, str, Evaluation]]:
    named = {"": evaluations} if isinstance(evaluations, Evaluation) else evaluations
    return ((number, name, evaluation) for number, (name, evaluation) in enumerate(named.items()))


def _label(name: str, figure: str, evaluation: Evaluation) -> str:
    return f"{short(name)}{': ' if name else ''}{figure}{' (optimistic)' * evaluation.optimistic}"


def _mean_curve(evaluation: Evaluation, on_grid: Callable[[Roc], np.ndarray]) -> np.ndarray:
    y, scores, folds = (evaluation.predictions[name].to_numpy() for name in ("is_case", "score", "fold"))
    return np.mean([on_grid(roc_curve(y[folds == fold], scores[folds == fold])) for fold in np.unique(folds)], axis=0)


def _precision(curve: Roc, prevalence: float) -> np.ndarray:
    """The precision at the highest threshold that reaches each recall of the grid."""
    recall, alarms = curve.sensitivity[::-1], 1 - curve.specificity[::-1]
    at = recall.searchsorted(np.maximum(_GRID - 1e-12, 1e-12))
    return recall[at] * prevalence / (recall[at] * prevalence + alarms[at] * (1 - prevalence))
