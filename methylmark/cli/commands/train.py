from pathlib import Path
from typing import Any

import click

import methylmark as mm
from methylmark.cli import options
from methylmark.plugins import load_member, member_names

_PACKAGE = "methylmark.cli.model_options"
_model_options = options.combined(
    *(load_member(_PACKAGE, name, what="model").options for name in member_names(_PACKAGE))
)
_MODELS = [name.replace("_", "-") for name in member_names("methylmark.workflows.trainers")]


@click.command("train")
@options.files
@click.option("--model", type=click.Choice(_MODELS, case_sensitive=False), default="pcm", help="What to train.")
@click.option("--label", help="The column with the labels.")
@click.option("--case", multiple=True, help="The cases' label. Repeat it to merge labels.")
@click.option("--control", multiple=True, help="The controls' label. Repeat it to merge labels.")
@click.option("--group", help="The column that names each sample's patient.  [default: patient]")
@options.out_folder
@options.samples
@options.drop_unmatched
@click.option("--family", "families", multiple=True, metavar="NAME[=PATTERN]", help="A family of features to use.")
@click.option("--stage", help="The column by which to break down the results.  [default: stage]")
@options.keep_failed
@click.option("--preset", help="Published settings, such as 'published'.")
@options.specificity
@click.option("--folds", "n_folds", type=click.IntRange(min=2), help="Outer folds.  [default: 5]")
@click.option("--repeats", "n_repeats", type=options.COUNT, help="Repeats of the folds.  [default: by cohort size]")
@options.leave_out
@_model_options
@options.seed
@options.jobs
def command(files: tuple[Path, ...], out: Path, **settings: Any) -> None:
    """Train a model on plasma features, and estimate its accuracy on new patients.

    FILES are .h5ad files from `methylmark fragments`, or feature tables made elsewhere.
    """
    options.finish(mm.train(files, **options.given(settings)), out)
