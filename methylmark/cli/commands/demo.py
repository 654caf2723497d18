from pathlib import Path
from typing import Any

import click

import methylmark as mm
from methylmark.cli import options


@click.command("demo")
@click.argument("name", default="methylation")
@click.option("--out", default="methylmark-demo", type=click.Path(file_okay=False, path_type=Path), help="The folder.")
@options.seed
@options.jobs
def command(name: str, out: Path, **settings: Any) -> None:
    """Simulate a study, and run its whole analysis.

    NAME is methylation (the default), fragments, networks, clinical or ehr.
    """
    options.show(mm.demo(name, out=out, **settings), out)
