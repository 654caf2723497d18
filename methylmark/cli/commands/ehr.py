from pathlib import Path
from typing import Any

import click

import methylmark as mm
from methylmark.cli import options


@click.command("ehr")
@click.argument("study", type=options.EXISTING_FILE)
@options.out_folder
@click.option(
    "--patient-scores",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write each validation patient's id, outcome and risk. The folder --out holds none.",
)
@options.seed
@options.jobs
def command(study: Path, out: Path, patient_scores: Path | None, **settings: Any) -> None:
    """Model who is at risk from health records, and validate it on later patients.

    STUDY is a TOML file that describes the tables. `methylmark demo ehr` writes one to start from.
    """
    from methylmark.workflows.health_records.analysis import CohortTooSmall, ehr_study

    if patient_scores and patient_scores.resolve().is_relative_to(out.resolve()):
        raise click.UsageError("--patient-scores holds patients' ids. Name a file outside --out, which can be shared.")
    try:
        result = ehr_study(study, **settings)
    except CohortTooSmall as error:
        error.save(out)
        raise
    options.finish(result, out)
    if patient_scores:
        mm.io.write_table(result.predictions, patient_scores)
