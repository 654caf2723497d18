from pathlib import Path
from typing import Any

import click

from methylmark.cli.options import COUNT, EXISTING_FILE, combined


def _beside_the_results(context: click.Context, option: click.Parameter, folder: Path | None) -> Any:
    """Options that were given are read first, so --model and --out are known when this one was not."""
    if folder is None and context.params.get("model") in ("networks", "origin") and context.params.get("out"):
        return context.params["out"] / "checkpoints"
    return folder


options = combined(
    click.option(
        "--network",
        "networks",
        multiple=True,
        type=click.Choice(["genome", "epigenome"], case_sensitive=False),
        help="networks, origin: train only this one.",
    ),
    click.option("--origin", help="networks: the column with the cancer type.  [default: cancer_type, or the label]"),
    click.option("--min-per-type", type=COUNT, help="networks, origin: patients that a type needs.  [default: 10]"),
    click.option("--tumor-fraction", metavar="COLUMN_OR_FILE", help="networks: set the scores against this."),
    click.option("--cohort", help="networks: the column between whose cohorts to test transfer.  [default: cohort]"),
    click.option("--density-regions", type=EXISTING_FILE, help="networks, origin: from `references density`."),
    click.option("--trials", type=COUNT, help="networks, origin: settings to try in each fold.  [default: 6]"),
    click.option("--restarts", type=COUNT, help="networks, origin: seeds for the best settings.  [default: 2]"),
    click.option("--max-epochs", type=COUNT, help="networks, origin: the longest training.  [default: 200]"),
    click.option("--patience", type=COUNT, help="networks, origin: epochs to wait for a lower loss.  [default: 20]"),
    click.option(
        "--baselines/--no-baselines", default=None, help="networks, origin: the boosted trees.  [default: on]"
    ),
    click.option("--ablations/--no-ablations", default=None, help="networks, origin: the ablations.  [default: on]"),
    click.option("--device", help="networks, origin: cpu, cuda, cuda:1 or mps.  [default: a GPU if there is one]"),
    click.option(
        "--checkpoint",
        type=click.Path(file_okay=False, path_type=Path),
        callback=_beside_the_results,
        help="networks, origin: where finished runs are kept, to resume from.  [default: OUT/checkpoints]",
    ),
)
