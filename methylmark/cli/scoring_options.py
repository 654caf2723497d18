"""The options with which `apply`, `validate` and `calibrate` read files for a panel."""

from pathlib import Path

import click

from methylmark.cli import options

# A missing file is one failure of a batch, so it is not checked here.
files = click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
scorer = click.option("--scorer", metavar="[reads|counts|svm]", help="Another of the panel's scorers than the default.")
reading = options.combined(
    options.samples,
    options.genome,
    options.specimen,
    options.modality,
    options.scale,
    options.reference,
    click.option(
        "--coordinates", type=click.Choice(["0-based", "1-based"]), help="Where a count file could be either."
    ),
    click.option(
        "--orientation",
        type=click.Choice(["samples-in-columns", "samples-in-rows"]),
        help="Where a matrix could be either.",
    ),
    click.option("--assay", type=options.EXISTING_FILE, help="For qPCR: the table of targets and their CpGs."),
    options.jobs,
)
other_workflows = options.combined(
    click.option("--as-of", metavar="DATE", help="For health records: the day on which to score them."),
    click.option(
        "--known-sites", multiple=True, type=options.EXISTING_FILE, help="For variants: germline or artefact sites."
    ),
)
svm = options.combined(
    click.option("--svm", "svm", flag_value="paper", help="Also fit the paper's SVM, with its settings."),
    click.option("--tuned-svm", "svm", flag_value="tuned", help="Also fit it, tuned within each training set."),
)
