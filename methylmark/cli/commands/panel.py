from pathlib import Path
from typing import Any

import click

import methylmark as mm
from methylmark.cli import options


@click.group("panel")
def command() -> None:
    """Show, make or subset a panel."""


@command.command()
@click.argument("panel")
def show(panel: str) -> None:
    """List a panel's features."""
    loaded = mm.load_panel(panel)
    click.echo(f"{loaded!r}\n{loaded.table().to_string(index=False)}")


@command.command()
@click.argument("probes", nargs=-1)
@click.option("--bed", type=options.EXISTING_FILE, help="Take the probes within these regions.")
@options.annotation
@options.genome
@click.option("--name", default="custom", help="The panel's name.")
@options.out_file
def make(probes: tuple[str, ...], out: Path, **settings: Any) -> None:
    """Make a site list from probe ids or a BED file. Fit a model on it with refit."""
    _save(mm.make_panel(probes, **settings), out)


@command.command()
@click.argument("panel")
@click.argument("names", nargs=-1, required=True)
@options.out_file
def subset(panel: str, names: tuple[str, ...], out: Path) -> None:
    """Keep some features or regions, as a site list. Fit a model on it with refit."""
    _save(mm.load_panel(panel).subset(names), out)


def _save(panel: "mm.Panel", out: Path) -> None:
    panel.save(out)
    click.echo(f"{panel.size_in_words()}: {out}")
