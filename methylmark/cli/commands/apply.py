from pathlib import Path
from typing import Any

import click

import methylmark as mm
from methylmark.cli import options


@click.command("apply")
@click.argument("panel")
@options.files
@options.out_file
@options.genome
@options.specimen
@options.scale
@options.jobs
def command(panel: str, files: tuple[Path, ...], out: Path, **settings: Any) -> None:
    """Score new samples with a frozen panel."""
    scores = mm.apply(panel, files, **options.given(settings))
    mm.io.write_table(scores, out)
    calls = ", ".join(f"{count} {call}" for call, count in scores["call"].value_counts().items())
    click.echo(f"{calls}. Scores: {out}")
