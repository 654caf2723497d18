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
    """List a panel's features, regions and scorers."""
    loaded = mm.load_panel(panel)
    tables = (loaded.table(), loaded.region_table(), loaded.scorer_table())
    click.echo("\n\n".join([repr(loaded), *(t.to_string(index=False, na_rep="") for t in tables if len(t))]))


@command.command()
@click.argument("names", nargs=-1)
@click.option("--bed", type=options.EXISTING_FILE, help="Regions; with --annotation, also the probes within them.")
@options.annotation
@options.genome
@click.option("--name", default="custom", help="The panel's name.")
@click.option("--silent", is_flag=True, help="They are unmethylated in healthy plasma: add uncalibrated scorers.")
@options.out_file
def make(names: tuple[str, ...], out: Path, **settings: Any) -> None:
    """Make a site list from probe ids, regions such as chr16:23,836,004-23,836,683, or a BED file.

    Fit a model on it with refit, or for plasma with calibrate.
    """
    _save(mm.make_panel(names, **settings), out)


@command.command()
@click.argument("panel")
@click.argument("names", nargs=-1, required=True)
@options.out_file
def subset(panel: str, names: tuple[str, ...], out: Path) -> None:
    """Keep some features or regions, as a site list. Fit a model on it with refit."""
    if out.exists() and Path(panel).is_file() and out.samefile(panel):
        raise click.UsageError(f"--out would overwrite {panel}, and lose its model. Name another file.")
    _save(mm.load_panel(panel).subset(names), out)


def _save(panel: "mm.Panel", out: Path) -> None:
    panel.save(out)
    click.echo(f"{panel.size_in_words()}: {out}")
