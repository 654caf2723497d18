"""The options with which `apply`, `validate` and `calibrate` read files for a panel."""

from pathlib import Path

import click

from methylmark.cli import options, reading_options
from methylmark.schema import MODALITIES

# A missing file is one failure of a batch, so it is not checked here.
files = click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
scorer = click.option("--scorer", metavar="[reads|counts|svm]", help="Another of the panel's scorers than the default.")
reading = options.combined(
    options.samples,
    options.genome,
    options.specimen,
    click.option(
        "--modality",
        multiple=True,
        type=click.Choice(MODALITIES, case_sensitive=False),
        help="Where the file does not say. For a multi-omic panel, repeat it for each file.",
    ),
    options.scale,
    options.reference,
    options.annotation,
    reading_options.coordinates,
    reading_options.orientation,
    reading_options.assay,
    reading_options.measuring,
    options.jobs,
)
other_workflows = options.combined(
    click.option("--taxonomy", type=options.EXISTING_FILE, help="For microbial OTUs: their lineages."),
    click.option("--as-of", metavar="DATE", help="For health records: the day on which to score them."),
    click.option(
        "--known-sites", multiple=True, type=options.EXISTING_FILE, help="For variants: germline or artefact sites."
    ),
)
svm = options.combined(
    click.option("--svm", "svm", flag_value="paper", default=None, help="Also fit the paper's SVM, with its settings."),
    click.option("--tuned-svm", "svm", flag_value="tuned", default=None, help="Or fit it tuned in each training set."),
)
plasma_specificity = click.option(
    "--specificity",
    type=click.FloatRange(0.5, 1, max_open=True),
    default=0.95,
    help="The share of controls that should lie below the threshold.",
)


def require_apart(panel: str, out: Path) -> None:
    """Refuse, before any work, a result folder that holds the panel: the new result would replace it."""
    if Path(panel).is_file() and Path(panel).resolve().is_relative_to(out.resolve()):
        raise click.UsageError(
            f"--out {out} holds the panel {panel}, which the results would replace. Name another folder."
        )
