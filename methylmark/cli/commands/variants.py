from pathlib import Path
from typing import Any

import click

from methylmark.cli import options, variant_options
from methylmark.cli.options import EXISTING_FILE


@click.command("variants")
@options.files
@variant_options.reference
@options.out_file
@click.option("--genome", metavar="[hg19|hg38]", help="Download this build's blacklist.")
@click.option("--blacklist", type=EXISTING_FILE, help="Regions to leave out, as BED.")
@click.option("--normals", type=EXISTING_FILE, multiple=True, help="A panel of normals: VCF, or `references normals`.")
@click.option("--germline", type=EXISTING_FILE, multiple=True, help="A germline database. Repeat it for several.")
@variant_options.calling
@click.option("--read-end", type=click.IntRange(min=0), default=10, help="Bases at a read's ends that do not count.")
@click.option("--both-strands", is_flag=True, help="Keep only variants on both a forward and a reverse read.")
@variant_options.bin_size
@click.option(
    "--downsample",
    "depths",
    type=float,
    multiple=True,
    help="Also call from this share of fragments.  [default: 0.6, 0.2]",
)
@click.option("--calls", type=click.Path(file_okay=False, path_type=Path), help="A folder for each sample's VCF.")
@options.samples
@options.jobs
def command(files: tuple[Path, ...], out: Path, **settings: Any) -> None:
    """Call and filter variants, and count them into features.

    FILES are BAM, CRAM or VCF, one for each sample.
    """
    from methylmark.variants.features import FAILED, extract, filter_report

    data = extract(files, out=out, **options.given(settings))
    report = filter_report(data).reset_index().to_string(index=False, formatters={"share": "{:.1%}".format})
    click.echo(f"{report}\n{data.n_obs:,} samples x {data.n_vars:,} features: {out}")
    if len(data.uns[FAILED]):
        raise click.ClickException(f"{len(data.uns[FAILED])} of {len(files)} files could not be read.")
