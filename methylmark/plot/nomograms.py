"""A nomogram, drawn to scale."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from scipy.special import expit

from methylmark.plot.style import CASE_COLOR, CONTROL_COLOR, axes_or_new, short, styled
from methylmark.stats.nomogram import RISKS, Nomogram, round_ticks

_RULE_WIDTH, _NAME_CHARACTER, _LONGEST_NAME = 7.8, 0.075, 44  # inches, inches, characters
_CHARACTER = 1.05  # about the width of a tick label's character, in points of the scale
_READ_FIRST = (0.5, 0.05, 0.95, 0.01, 0.99, 0.2, 0.8)


def nomogram_size(model: Nomogram) -> tuple[float, float]:
    """Inches. Long names widen the figure, since narrower rules would crowd their labels."""
    longest = min(max(16, *(len(axis.name) for axis in model.axes)), _LONGEST_NAME)
    return _RULE_WIDTH + _NAME_CHARACTER * longest, 0.58 * (len(model.axes) + 3.6)


@styled
def nomogram(model: Nomogram, *, outcome: str = "Risk", ax: Axes | None = None) -> Axes:
    """Read each predictor's points off the top rule, add them, and read the risk under their total."""
    ax = axes_or_new(ax, nomogram_size(model))
    tens = np.arange(0, 101, 10.0)
    names = ["Points", *(short(axis.name, _LONGEST_NAME) for axis in model.axes), "Total points", short(outcome, 24)]
    _rule(ax, 0, tens, _numbers(tens), "black")
    for row, axis in enumerate(model.axes, start=1):
        ticks = np.r_[0, len(axis.ticks) - 1, 1 : len(axis.ticks) - 1]  # the ends get their labels first
        labels = np.array([short(label, 24) for label in axis.labels] or _numbers(axis.ticks), dtype=object)
        labels[0] = "≤" * axis.floored + labels[0]
        _rule(ax, row, model.points(axis)[ticks], labels[ticks].tolist(), CONTROL_COLOR)
    totals = round_ticks(0, max(model.most_points, 1), count=10)
    risks, rows = _risks(model, totals[-1]), len(model.axes) + np.array([1.3, 2.3])
    _rule(ax, rows[0], 100 * totals / totals[-1], _numbers(totals), "black")
    _rule(ax, rows[1], 100 * model.total_points(risks) / totals[-1], _numbers(risks), CASE_COLOR)
    ax.set(xlim=(-4, 104), ylim=(rows[1] + 0.55, -0.55), xticks=[])
    ax.set_yticks([*range(len(model.axes) + 1), *rows], names)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return ax


def _risks(model: Nomogram, most: float) -> np.ndarray:
    """The risks that totals can reach, the most useful first. A weak model gets finer ones."""
    totals = np.array([0, model.most_points, most])
    low, top, high = expit(model.logit_at_zero_points + totals / model.points_per_logit)
    risks = np.array(list(dict.fromkeys([*_READ_FIRST, *RISKS, 0.001, 0.999])))
    if np.count_nonzero((risks >= low) & (risks <= high)) < 3:
        risks = round_ticks(low, high)
    ends = [end for end in (low, top) if RISKS[0] < end < RISKS[-1]]  # so that every total lies between two ticks
    return np.r_[risks[(risks >= low) & (risks <= high) & (risks > 0) & (risks < 1)], ends]


def _rule(ax: Axes, row: float, places: np.ndarray, labels: Sequence[str], color: str) -> None:
    """A line with labelled ticks. A label goes above it, or below if that is taken; failing both, its tick goes too."""
    if not len(places):
        return
    ax.plot([places.min(), places.max()], [row, row], color=color, linewidth=1.2)
    taken: dict[int, list[tuple[float, float]]] = {-1: [], 1: []}
    for place, label in zip(places, labels, strict=True):
        reach = _CHARACTER * (len(label) + 1) / 2
        free = (side for side, others in taken.items() if all(abs(place - at) >= reach + own for at, own in others))
        if side := next(free, 0):
            taken[side].append((place, reach))
            ax.plot([place, place], [row, row + 0.09 * side], color=color, linewidth=1)
            ax.text(place, row + 0.12 * side, label, ha="center", va="top" if side > 0 else "bottom", fontsize=8)


def _numbers(values: np.ndarray) -> list[str]:
    """The fewest digits, from three, that tell the values apart."""
    for digits in range(3, 16):
        labels = [f"{float(f'{value:.{digits}g}') + 0.0:.15g}" for value in values]
        if len(set(labels)) == len(set(values)):
            break
    return labels
