from pathlib import Path
from typing import Any

import click

import methylmark as mm
from methylmark.cli import options


@click.command("refit")
@click.argument("panel")
@options.files
@options.contrast
@options.out_folder
@options.reading
@options.specificity
@options.quantile
@options.resampling
@options.leave_out
@options.forest
@options.seed
@options.jobs
def command(panel: str, files: tuple[Path, ...], out: Path, **settings: Any) -> None:
    """Fit a new model on a panel's features, and cross-validate it."""
    loaded = mm.load_panel(panel)
    data = mm.io.read(files, **options.taken(settings, *options.READING, "genome"))
    options.finish(mm.refit(loaded, data, **options.given(settings)), out)
