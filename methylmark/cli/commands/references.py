from pathlib import Path
from typing import Any

import click

import methylmark as mm
from methylmark.cli import options, variant_options
from methylmark.cli.options import COUNT, EXISTING_FILE

_sheet = options.combined(
    click.argument("sheet", type=EXISTING_FILE),
    click.option("--label", default="tissue", help="The column with the tissue."),
    click.option("--min-peaks", type=click.IntRange(min=0), default=30_000, help="Leave out samples with fewer."),
    options.out_file,
    options.jobs,
)


@click.group("references")
def command() -> None:
    """Build what plasma is compared with."""


@command.command()
@options.files
@variant_options.reference
@options.out_file
@click.option("--min-samples", type=COUNT, default=2, help="Healthy samples that must have an allele.")
@variant_options.calling
@options.jobs
def normals(files: tuple[Path, ...], out: Path, **settings: Any) -> None:
    """A panel of normals for variants, from healthy BAM, CRAM or VCF files."""
    from methylmark.variants.normal_panel import build_normal_panel

    _save_sites(build_normal_panel(files, **settings), out)


@command.command()
@options.files
@options.out_file
def germline(files: tuple[Path, ...], out: Path) -> None:
    """Pack germline VCF files into one that loads in seconds."""
    from methylmark.variants.known_sites import read_known_sites

    _save_sites(read_known_sites(files), out)


@command.command()
@options.files
@variant_options.depth_tracks
@options.out_file
@options.jobs
def depth_normals(files: tuple[Path, ...], out: Path, **settings: Any) -> None:
    """A panel of normals for tumour fraction, from healthy WIG, BAM or CRAM files."""
    from methylmark.workflows import tumor_fractions

    _save_regions(tumor_fractions.depth_normals(files, **options.given(settings)), out)


@command.command()
@click.argument("mutations", type=EXISTING_FILE)
@click.option("--label", required=True, help="The column with the cancer type.")
@options.samples
@click.option("--exclude-samples", type=EXISTING_FILE, multiple=True, help="A file of ids to leave out.")
@variant_options.bin_size
@click.option("--fdr", type=options.SHARE, default=0.05, help="Regions have an adjusted p below this.")
@click.option("--top", "n_regions", type=COUNT, default=25, help="High regions, and low ones, for each type.")
@options.out_file
def density(mutations: Path, exclude_samples: tuple[Path, ...], out: Path, **settings: Any) -> None:
    """Each cancer type's regions of high and low mutation density."""
    from methylmark.fragments.tracks import read_gene_list
    from methylmark.variants.mutation_density import density_regions

    excluded = [name for path in exclude_samples for name in read_gene_list(path)]
    _save_regions(density_regions(mutations, exclude_samples=excluded, **settings), out)


@command.command()
@_sheet
def peaks(sheet: Path, out: Path, **settings: Any) -> None:
    """Merge the ATAC-seq peaks of a sheet's samples."""
    from methylmark.variants.open_chromatin import merged_peaks

    _save_regions(merged_peaks(sheet, **settings), out)


@command.command()
@_sheet
@click.option("--counts", type=EXISTING_FILE, help="Counts made elsewhere, peaks x samples.")
@click.option("--top", "n_regions", type=COUNT, default=10_000, help="Regions for each tissue.")
def open_regions(sheet: Path, out: Path, **settings: Any) -> None:
    """Each tissue's own open regions, from ATAC-seq."""
    from methylmark.variants import open_chromatin

    _save_regions(open_chromatin.open_regions(sheet, **settings), out)


def _save_sites(sites: Any, out: Path) -> None:
    sites.save(out)
    click.echo(f"{len(sites):,} alleles: {out}")


def _save_regions(regions: Any, out: Path) -> None:
    is_bed = ".bed" in out.suffixes
    mm.io.write_table(regions.iloc[:, :4] if is_bed else regions, out, header=not is_bed)
    click.echo(f"{len(regions):,} regions: {out}")
