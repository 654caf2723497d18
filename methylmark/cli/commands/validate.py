from pathlib import Path
from typing import Any

import click

import methylmark as mm
from methylmark.cli import options, scoring_options


@click.command("validate")
@click.argument("panel")
@scoring_options.files
@options.contrast
@options.out_folder
@scoring_options.svm
@scoring_options.scorer
@options.drop_unmatched
@scoring_options.reading
@scoring_options.other_workflows
@options.seed
def command(panel: str, files: tuple[Path, ...], out: Path, **settings: Any) -> None:
    """Test a frozen panel on a labelled cohort of tissue or plasma.

    It gives the AUC with its interval, a confusion table that counts no_call, and a test and a box plot of each marker.
    """
    from methylmark.workflows.validation_result import require_no_panel

    scoring_options.require_apart(panel, out)
    require_no_panel(out)
    options.finish(mm.validate(panel, files, **options.given(settings)), out)
