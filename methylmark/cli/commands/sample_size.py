from typing import Any

import click

from methylmark.cli.options import SHARE


@click.command("sample-size")
@click.option("--auc", type=SHARE, help="The AUC that you expect.")
@click.option("--sensitivity", type=SHARE, help="The sensitivity that you expect.")
@click.option("--specificity", type=SHARE, help="The specificity that you expect.")
@click.option("--margin", type=SHARE, default=0.1, help="Show that each is no more than this below what you expect,")
@click.option("--power", type=SHARE, default=0.8, help="with this probability.")
@click.option("--controls-per-case", type=float, default=1.0, help="At a prevalence of 10%, this is 9.")
def command(**settings: Any) -> None:
    """Say how many patients a validation study needs."""
    from methylmark.evaluate.sample_size import validation_sample_size

    table = validation_sample_size(**settings)
    largest = table.loc[table["n_patients"].idxmax()]
    click.echo(table.reset_index().to_string(index=False))
    click.echo(f"Recruit {largest['n_cases']:,.0f} cases and {largest['n_controls']:,.0f} controls.")
