from pathlib import Path
from typing import Any

import click

import methylmark as mm
from methylmark.cli import options, reading_options


@click.command("refit")
@click.argument("panel")
@options.files
@options.contrast
@options.out_folder
@reading_options.reading
@options.keep_failed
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
    data = reading_options.read(files, settings, panel=loaded)
    del settings["genome"], settings["annotation"]
    options.finish(mm.refit(loaded, data, **options.given(settings)), out)
