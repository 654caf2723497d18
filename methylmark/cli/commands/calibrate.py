from pathlib import Path
from typing import Any

import click

import methylmark as mm
from methylmark.cli import options, scoring_options


@click.command("calibrate")
@click.argument("panel")
@scoring_options.files
@options.out_folder
@scoring_options.plasma_specificity
@click.option("--label", help="The sheet's column with the labels.  [default: every sample is a control]")
@click.option("--case", multiple=True, help="The cases' label, if there are any. Repeat it to merge labels.")
@click.option("--control", multiple=True, help="The controls' label. Repeat it to merge labels.")
@click.option("--group", help="The column that names each sample's patient.  [default: patient]")
@scoring_options.svm
@click.option(
    "--max-ruled-out",
    type=click.FloatRange(0, 1, min_open=True),
    help="A control call must rule out this tumour fraction.  [default: 0.2, or more for shallow data]",
)
@options.drop_unmatched
@scoring_options.reading
@options.seed
def command(panel: str, files: tuple[Path, ...], out: Path, **settings: Any) -> None:
    """Learn a panel's background and threshold from your control plasma.

    It reports held-out performance, and writes the new panel as panel.json.
    """
    scoring_options.require_apart(panel, out)
    options.finish(mm.calibrate(panel, files, **options.given(settings)), out)
    click.echo(f"Panel: {out / 'panel.json'}")
