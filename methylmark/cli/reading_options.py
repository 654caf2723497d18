"""The options with which `import`, `qc`, `discover` and `refit` read omics files."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import methylmark as mm
from methylmark import schema
from methylmark.cli import options

if TYPE_CHECKING:
    from anndata import AnnData


def _choice(*words: str) -> click.Choice:
    return click.Choice(words, case_sensitive=False)


orientation = click.option(
    "--orientation", type=_choice("samples-in-columns", "samples-in-rows"), help="Where a matrix could be either."
)
coordinates = click.option(
    "--coordinates", type=_choice("0-based", "1-based"), help="Where positions could count from either."
)
assay = click.option("--assay", type=options.EXISTING_FILE, help="For qPCR: the table of targets and their CpGs.")
masks = click.option(
    "--mask",
    "masks",
    multiple=True,
    type=_choice("sex", "snp", "cross-reactive", "all", "none"),
    help="CpGs to leave out. Repeat it for several.  [default: all]",
)
# What turns raw measurements into values. New samples must be read with the same settings as a panel's own.
measuring = options.combined(
    click.option("--normalization", type=_choice("swan", "noob", "raw"), help="For IDATs.  [default: swan]"),
    click.option(
        "--max-detection-p", type=options.SHARE, help="Array values with a larger p are missing.  [default: 0.01]"
    ),
    click.option("--probe-map", type=options.EXISTING_FILE, help="For RNA: average the probes of each RefSeq id."),
    click.option("--replicates", metavar="COLUMN", help="Average the samples that share a value of this column."),
    click.option("--min-depth", type=options.COUNT, help="For sequencing: fewer reads give no beta.  [default: 1]"),
    click.option(
        "--qpcr-scaling",
        type=_choice("standards", "cohort"),
        help="By the 0% and 100% standards, or by the paper's min-max.  [default: standards]",
    ),
)
reading = options.combined(
    options.samples,
    options.drop_unmatched,
    click.option(
        "--modality",
        multiple=True,
        type=_choice(*schema.MODALITIES),
        help="Where the file does not say. For several modalities, repeat it for each file.",
    ),
    options.scale,
    options.specimen,
    options.genome,
    options.annotation,
    orientation,
    coordinates,
    click.option("--reference", type=options.EXISTING_FILE, help="A genome or a CpG report, to fold strands by."),
    assay,
    measuring,
)

_FOR_READING = (
    *("samples", "drop_unmatched", "modality", "scale", "specimen", "orientation", "coordinates", "reference"),
    *("assay", "normalization", "max_detection_p", "probe_map", "replicates", "min_depth", "qpcr_scaling"),
)
_FOR_BOTH = ("genome", "annotation", "random_state", "n_jobs")


def read_modalities(files: Sequence[Path], settings: dict[str, Any], **more: Any) -> "list[AnnData]":
    """Read the files, and take from `settings` the options that only reading needs."""
    shared = options.given({name: settings.get(name) for name in _FOR_BOTH})
    return mm.io.read_modalities(files, **options.taken(settings, *_FOR_READING), **shared, **more)


def read(files: Sequence[Path], settings: dict[str, Any], **more: Any) -> "AnnData":
    """`read_modalities` as one dataset, joined by sample."""
    datasets = read_modalities(files, settings, **more)
    return datasets[0] if len(datasets) == 1 else mm.preprocess.join_modalities(datasets)
