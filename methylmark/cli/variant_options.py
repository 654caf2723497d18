"""Options that the commands for variants and for tumour fraction share."""

import click

from methylmark.cli import options
from methylmark.cli.options import COUNT, EXISTING_FILE, combined

QUALITY = click.IntRange(0, 254)

reference = click.option("--reference", required=True, type=EXISTING_FILE, help="The genome, as FASTA or 2bit.")
bin_size = click.option("--bin-size", type=COUNT, default=1_000_000, help="Bases in a bin.")
min_mapq = click.option("--min-mapq", type=QUALITY, default=30, help="Skip reads below this mapping quality.")
calling = combined(
    click.option("--min-alt-reads", type=COUNT, default=1, help="Reads that must support a variant."),
    click.option("--min-depth", type=COUNT, default=3, help="Good bases that its position needs."),
    click.option("--min-base-quality", type=QUALITY, default=30, help="The quality of a good base."),
    min_mapq,
)
depth_tracks = combined(
    click.option("--gc", required=True, type=EXISTING_FILE, help="Each bin's GC share, as WIG."),
    click.option("--mappability", type=EXISTING_FILE, help="Each bin's mappability, as WIG."),
    options.genome,
    bin_size,
    min_mapq,
)
