"""A report: one HTML file that needs no network. Every string is escaped, so users' text stays text."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

import jinja2

import methylmark
from methylmark.io.atomic import PathLike, write_text
from methylmark.report.blocks import Block, Figure, numeric_columns

_STAMP = '<text x="1" y="6" style="font: 7px sans-serif; fill: #b35c00">Simulated data</text>\n'


@dataclass(frozen=True)
class Section:
    """A heading and what stands under it. Neighbouring figures share a row."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Report:
    """A titled list of sections. Empty sections are left out."""

    title: str
    sections: Sequence[Section]
    simulated: bool = False

    def html(self) -> str:
        """The whole page."""
        return self._render("page.html")

    def save(self, path: PathLike) -> None:
        """Write the page atomically."""
        write_text(self.html(), path)

    def figure_files(self) -> dict[str, str]:
        """Each figure as SVG, by a file name: its section's, and its number there."""
        numbered: dict[str, list[Figure]] = {}
        for section in self.sections:
            stem = "_".join(re.findall("[a-z0-9]+", section.title.lower()))[:60] or "figure"
            numbered.setdefault(stem, []).extend(block for block in section.blocks if isinstance(block, Figure))
        return {
            f"{stem}_{number}.svg": figure.svg.replace("</svg>", _STAMP * self.simulated + "</svg>")
            for stem, figures in numbered.items()
            for number, figure in enumerate(figures, start=1)
        }

    def _repr_html_(self) -> str:
        return self._render("body.html")

    def _render(self, template: str) -> str:
        return _templates().get_template(template).render(report=self, version=methylmark.__version__)


@functools.cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("methylmark.report")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["kind"] = lambda block: "str" if isinstance(block, str) else type(block).__name__
    environment.filters["numeric_columns"] = numeric_columns
    return environment
