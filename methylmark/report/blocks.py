"""What a section of a report can hold, besides paragraphs, which are plain strings."""

import base64
import io
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import pandas as pd

_SPELLINGS = {word.lower(): word for word in ("AUC", "PPV", "NPV", "FDR", "CpGs")}
_NUMBER = re.compile(r"[-+<]?[\d.,]+(e[-+]\d+|%)?( \([-\d.,eto% ]+\))?|")
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
# The salt makes reruns identical.
_SVG: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "methylmark", "savefig.bbox": None}


@dataclass(frozen=True)
class Notice:
    """A paragraph that the reader must not miss."""

    text: str


@dataclass(frozen=True)
class Headline:
    """A few figures in large type, the main one first: each a name, a value and a line of detail."""

    figures: Sequence[tuple[str, str, str]]


@dataclass(frozen=True)
class Table:
    """A table, cut to `max_rows`. A named index shows as the first column.

    Columns ``x_low`` and ``x_high`` show in brackets after ``x``.
    """

    table: pd.DataFrame
    caption: str = ""
    max_rows: int = 50

    def cells(self) -> tuple[list[str], list[list[str]]]:
        """The header and the rows, as text."""
        shown = self.table.head(self.max_rows)
        shown = shown.reset_index(drop=not any(shown.index.names) or shown.index.name in shown)
        columns = {str(name): [format_cell(cell) for cell in column] for name, column in shown.items()}
        for name in [name for name in columns if f"{name}_low" in columns and f"{name}_high" in columns]:
            del columns[f"{name}_low"], columns[f"{name}_high"]
            columns[name] = list(map(_format_interval, shown[name], shown[f"{name}_low"], shown[f"{name}_high"]))
        header = [" ".join(_SPELLINGS.get(word, word) for word in re.split("[_ ]", name)) for name in columns]
        return header, [list(row) for row in zip(*columns.values(), strict=True)]


@dataclass(frozen=True)
class Figure:
    """A picture. `draw` is called as ``draw(ax=...)``, or as ``draw(figure=...)`` if it lays out a `whole` figure."""

    draw: Callable[..., Any]
    caption: str
    size: tuple[float, float] = (5.2, 3.9)  # inches
    whole: bool = False

    @cached_property
    def svg(self) -> str:
        """The picture, with its text as text. No window opens, and pyplot's state is left alone."""
        import matplotlib as mpl
        import matplotlib.figure

        from methylmark.plot.style import RC

        with mpl.rc_context(RC | _SVG), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the reader's own fonts draw the text
            figure = matplotlib.figure.Figure(figsize=self.size, layout="constrained")
            self.draw(**({"figure": figure} if self.whole else {"ax": figure.subplots()}))
            image = io.StringIO()
            figure.savefig(image, format="svg", dpi=200, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
        return _NOT_XML.sub(" ", image.getvalue())

    def data_uri(self) -> str:
        """The picture as the source of an ``img``, in which a browser runs and fetches nothing."""
        return "data:image/svg+xml;base64," + base64.b64encode(self.svg.encode()).decode()


@dataclass(frozen=True)
class Widget:
    """A template of ``report/templates``, filled with `data`. Use ``tojson`` in it to hand data to a script."""

    template: str
    data: dict[str, Any] = field(default_factory=dict)


Block = str | Notice | Headline | Table | Figure | Widget


def numeric_columns(rows: list[list[str]]) -> set[int]:
    """Which columns of a table's cells hold only figures, and so align to the right."""
    return {at for at, column in enumerate(zip(*rows, strict=True)) if all(map(_NUMBER.fullmatch, column))}


def format_cell(cell: object) -> str:
    """A value as a reader wants it: three significant digits, an interval as a range, and nothing for missing."""
    if isinstance(cell, tuple | list):
        return " to ".join(map(format_cell, cell))
    if pd.isna(cell):
        return ""
    if pd.api.types.is_bool(cell):
        return "yes" if cell else "no"
    if isinstance(cell, Integral):
        return f"{cell:,}"
    if isinstance(cell, Real):
        size = abs(float(cell))
        return f"{cell:.2e}" if 0 < size < 0.001 else f"{cell:,.{0 if size >= 100 else 1 if size >= 10 else 3}f}"
    return str(cell)


def _format_interval(*figures: Any) -> str:
    """A value and its limits. Beside a limit of 0.01 or more, a tiny figure is rounded, and gets no power of ten."""
    if all(isinstance(figure, float) for figure in figures) and max(map(abs, figures)) >= 0.01:
        figures = tuple(round(figure, 3) + 0.0 if abs(figure) < 0.001 else figure for figure in figures)
    value, low, high = map(format_cell, figures)
    return f"{value} ({low} to {high})" if value and low else value
