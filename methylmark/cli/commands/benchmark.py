from pathlib import Path
from typing import Any

import click

import methylmark as mm
from methylmark.cli import options

scheduler = click.option("--scheduler", metavar="ADDRESS", help="Run on a Dask cluster, such as tcp://head:8786.")


@click.command("benchmark")
@click.argument("study", type=options.EXISTING_FILE)
@options.out_folder
@scheduler
@options.jobs
def command(study: Path, out: Path, **settings: Any) -> None:
    """Compare the datasets and methods of a study file, on shared splits.

    A run that was stopped resumes from the fits that it left in --out.
    """
    options.show(mm.benchmark(study, out=out, **settings), out)
