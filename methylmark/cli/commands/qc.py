from pathlib import Path
from typing import Any

import click

import methylmark as mm
from methylmark.cli import options, reading_options


@click.command("qc")
@options.files
@options.out_folder
@reading_options.reading
@click.option("--label", help="Test batch, age and sex against this column's cases and controls.")
@click.option("--case", multiple=True, help="The cases' label. Repeat it to merge labels.")
@click.option("--control", multiple=True, help="The controls' label. Repeat it to merge labels.")
@click.option("--covariate", "covariates", multiple=True, help="Another column to test against the label.")
@reading_options.masks
@click.option("--max-missing", type=options.SHARE, default=0.25, help="A feature fails when missing in more samples.")
@options.jobs
def command(files: tuple[Path, ...], out: Path, **settings: Any) -> None:
    """Check detection, missing values, masks, sex and confounding, and write the data that pass."""
    mm.io.h5ad.require_h5ad_name(out / "passed.h5ad", inputs=files)
    data = reading_options.read(files, settings)
    del settings["n_jobs"]
    options.finish(mm.qc(data, **options.given(settings)), out)
