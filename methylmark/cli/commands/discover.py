from pathlib import Path
from typing import Any

import click

import methylmark as mm
from methylmark.cli import options, reading_options
from methylmark.cli.options import COUNT, SHARE


@click.command("discover")
@options.files
@options.contrast
@options.out_folder
@reading_options.reading
@reading_options.masks
@options.keep_failed
@options.specificity
@click.option("--covariate", "covariates", multiple=True, help="A column for the differential test to allow for.")
@options.quantile
@click.option("--background", multiple=True, type=options.EXISTING, help="For plasma: blood or healthy tissues.")
@click.option("--background-limit", type=SHARE, default=0.1, help="A probe's 95th percentile there is below this.")
@click.option("--wide", type=COUNT, help="Also write a signature of this many probes, for shallow sequencing.")
@options.resampling
@options.leave_out
@click.option("--fdr", type=SHARE, default=0.01, help="Significant features have an adjusted p below this.")
@click.option("--min-log-fc", type=float, default=0.5, help="And an absolute log2 fold change above this.")
@click.option("--min-significant", type=int, default=10, help="With fewer significant features, rank them all.")
@click.option("--max-missing", type=SHARE, default=0.25, help="Skip features missing in more of either class.")
@click.option("--top", "n_top", type=COUNT, default=1000, help="Features that go on to pruning.")
@click.option("--max-correlation", type=SHARE, help="Prune above this.  [default: 0.9, or 0.7 for expression]")
@click.option("--max-features", type=COUNT, default=100, help="The largest panel to try.")
@click.option("--tolerance", type=SHARE, default=0.0, help="Take the smallest panel within this of the best AUC.")
@click.option("--sweep-splits", "n_splits", type=COUNT, default=10, help="Splits that compare panel sizes.")
@click.option("--sweep-folds", type=COUNT, default=10, help="Folds that those splits are made of.")
@click.option("--sweep-test-folds", type=COUNT, default=3, help="How many of them each split tests on.")
@options.forest
@click.option("--rebalance", type=click.Choice(["none", "under", "over", "smote"]), help="Even out training classes.")
@click.option("--region-distance", type=int, default=1000, help="A neighbour joins a CpG within this many bases,")
@click.option("--region-correlation", type=SHARE, default=0.5, help="from this Spearman correlation,")
@click.option("--region-fdr", type=SHARE, default=0.05, help="and below this adjusted p.")
@click.option("--permutations", type=COUNT, help="Also repeat the whole chain on this many shuffles of the labels.")
@options.seed
@options.jobs
def command(files: tuple[Path, ...], out: Path, permutations: int | None, **settings: Any) -> None:
    """Find a small panel, and estimate its accuracy on new patients."""
    data = reading_options.read(files, settings)
    result = mm.discover(data, **options.given(settings))
    if permutations:
        result = mm.permutation_test(result, n_permutations=permutations, n_jobs=settings["n_jobs"])
    options.finish(result, out)
