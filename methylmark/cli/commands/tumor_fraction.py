from pathlib import Path
from typing import Any

import click

from methylmark.cli import options, variant_options


@click.command("tumor-fraction")
@options.files
@variant_options.depth_tracks
@options.out_file
@click.option("--normals", type=options.EXISTING_FILE, help="A panel of normals, from `references depth-normals`.")
@click.option("--blacklist", type=options.EXISTING_FILE, help="Regions to leave out, as BED.")
@click.option("--subclones/--no-subclones", default=True, help="Allow changes in part of the tumour.")
@click.option("--plots/--no-plots", default=True, help="Draw each sample's fit.")
@options.jobs
def command(files: tuple[Path, ...], out: Path, plots: bool, **settings: Any) -> None:
    """Estimate tumour fraction from copy number.

    FILES are read counts as WIG, or BAM or CRAM files.
    """
    from methylmark.workflows.tumor_fractions import tumor_fraction

    result = tumor_fraction(files, **options.given(settings))
    result.save(out, plots=plots)
    click.echo(f"{result!r}\nTable: {out}")
    if result.failed:
        raise click.ClickException(f"{len(result.failed)} of {len(files)} files have no estimate.")
