"""One look for every figure, safe for colour-blind readers."""

import functools
import textwrap
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.rcsetup import cycler

P = ParamSpec("P")
R = TypeVar("R")

# Okabe and Ito's palette.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
CONTROL_COLOR, CASE_COLOR = PALETTE[:2]
GUIDE_COLOR = "#8a8a8a"

RC: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 10,
    "legend.frameon": False,
    "text.parse_math": False,  # users' names stay text, dollar signs and all
}


def styled(draw: Callable[P, R]) -> Callable[P, R]:
    """Draw in methylmark's style, leaving the user's own matplotlib settings as they were."""

    @functools.wraps(draw)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        with mpl.rc_context(RC):
            return draw(*args, **kwargs)

    return wrapper


def axes_or_new(ax: Axes | None, size: tuple[float, float] = (5.5, 4)) -> Axes:
    """The given axes, or those of a new pyplot figure, which a notebook shows."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=size, layout="constrained")[1]


def short(name: object, width: int = 28) -> str:
    """A name cut to fit a tick or a legend. Its middle goes, since long ids tend to differ at their ends."""
    text = str(name)
    return text if len(text) <= width else f"{text[: width // 2]}…{text[len(text) - (width - 1) // 2 :]}"


def wrapped(text: str, width: int = 50) -> str:
    """A title or an axis label broken into lines."""
    return textwrap.fill(text, width)
