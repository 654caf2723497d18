"""A report: one HTML file that needs no network. Every string is escaped, so users' text stays text."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import jinja2

import methylmark
from methylmark.io.atomic import PathLike, write_text
from methylmark.report.blocks import Block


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

    def _repr_html_(self) -> str:
        return self._render("body.html")

    def _render(self, template: str) -> str:
        return _templates().get_template(template).render(report=self, version=methylmark.__version__)


@functools.cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("methylmark.report")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["kind"] = lambda block: "str" if isinstance(block, str) else type(block).__name__
    return environment
