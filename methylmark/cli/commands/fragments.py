from functools import partial
from pathlib import Path
from typing import Any

import click

import methylmark as mm
from methylmark.cli import options
from methylmark.cli.options import EXISTING_FILE, SHARE


@click.command("fragments")
@options.files
@click.option("--reference", required=True, type=EXISTING_FILE, help="The genome's sequence: FASTA or 2bit.")
@options.out_file
@click.option("--genome", metavar="[hg19|hg38]", help="Download this build's tracks, unless they are given as files.")
@click.option("--tss", type=EXISTING_FILE, help="Genes' start sites, for footprints.")
@click.option("--blacklist", type=EXISTING_FILE, help="Regions to leave out, as BED.")
@click.option("--housekeeping", type=EXISTING_FILE, help="Housekeeping genes, which get no footprint.")
@click.option("--silent-genes", "silent", type=EXISTING_FILE, help="Likewise.  [default: olfactory receptors]")
@click.option("--open-regions", type=EXISTING_FILE, help="Tissues' open regions as BED, to make V-plots too.")
@click.option("--min-mapq", type=click.IntRange(0, 255), default=30, help="The least mapping quality.")
@click.option("--min-mapping-rate", type=SHARE, default=0.9, help="Quality gate: the share of reads that map.")
@click.option("--max-duplicate-rate", type=SHARE, default=0.25, help="Quality gate: the share marked as duplicates.")
@click.option("--min-coverage", type=SHARE, default=0.5, help="Quality gate: the share of the genome under a read.")
@options.samples
@options.jobs
def command(files: tuple[Path, ...], out: Path, open_regions: Path | None, **settings: Any) -> None:
    """Read plasma BAM, CRAM or fragment BED files once, for all their fragment features.

    A batch that was killed, or that had a bad file, resumes when the same command is run again.
    """
    from methylmark.fragments.settings import FAILED
    from methylmark.io.feature_table import FAMILY

    if open_regions:
        from methylmark.fragments.vplots import VPlots

        settings["extras"] = [partial(VPlots, sites=open_regions, out=out)]
    data = mm.fragments.extract(files, out=out, **options.given(settings))
    families = ", ".join(f"{count:,} {name}" for name, count in data.var[FAMILY].value_counts(sort=False).items())
    click.echo(f"{data.n_obs} sample(s), {data.obs['fragments'].sum():,} fragments. Features: {families}.\nWrote {out}")
    if failed := data.uns[FAILED]:
        raise click.ClickException(f"{len(failed)} of {len(files)} files could not be read, and are not in {out}.")
