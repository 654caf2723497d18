from pathlib import Path
from typing import Any

import click

import methylmark as mm
from methylmark.cli import options, reading_options


@click.command("fetch")
@click.argument("cohort", required=False)
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="The file.  [default: COHORT.h5ad]")
@options.annotation
@reading_options.measuring
@options.seed
@options.jobs
def command(cohort: str | None, out: Path | None, **settings: Any) -> None:
    """Download a public cohort, and write it as AnnData (.h5ad).

    COHORT is a name, or a manifest of your own (.toml). Without one, the names are listed.
    """
    if cohort is None:
        for name, title, labels in mm.io.list_cohorts().itertuples():
            click.echo(f"{name:12} {title} ({labels})")
        return
    out = out or Path(f"{Path(cohort).stem}.h5ad")
    mm.io.h5ad.require_h5ad_name(out)
    data = mm.io.fetch(cohort, **settings)
    mm.io.write_h5ad(data, out)
    click.echo(f"{mm.io.h5ad.in_words(data)}: {out}")
