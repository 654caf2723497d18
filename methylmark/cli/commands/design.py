from pathlib import Path
from typing import Any

import click

import methylmark as mm
from methylmark.cli import options, scoring_options


@click.command("design")
@click.argument("panel")
@options.out_folder
@click.option(
    "--depth",
    "depths",
    multiple=True,
    type=click.FloatRange(0, 1e6, min_open=True),
    help="Distinct fragments over a base; repeat it.  [default: 10, 30, 100; for a wide signature 0.3, 1, 3]",
)
@click.option(
    "--fraction",
    "fractions",
    multiple=True,
    type=click.FloatRange(0, 1, min_open=True),
    help="A tumour fraction; repeat it.  [default: 0.002 to 0.5]",
)
@scoring_options.plasma_specificity
@click.option("--controls", "n_controls", type=options.COUNT, default=100, help="Controls to calibrate on.")
@click.option("--patients", "n_patients", type=options.COUNT, default=100, help="Patients at each fraction.")
@click.option(
    "--background-rate",
    "background",
    type=options.SHARE,
    help="Tumour-like calls in controls.  [default: as calibrated, or 0.015]",
)
@click.option(
    "--fault",
    "faults",
    multiple=True,
    type=click.Choice(["patchy", "stray", "conversion"]),
    help="Patchy tumours, methylated background fragments, or poor conversion.",
)
@scoring_options.svm
@options.genome
@options.seed
def command(panel: str, out: Path, **settings: Any) -> None:
    """Simulate how deep to sequence plasma for a panel."""
    from methylmark.workflows.validation_result import require_no_panel

    scoring_options.require_apart(panel, out)
    require_no_panel(out)
    options.finish(mm.design(panel, **options.given(settings)), out)
