from pathlib import Path
from typing import Any

import click

import methylmark as mm
from methylmark.cli import options, reading_options


@click.command("import")
@options.files
@options.out_file
@reading_options.reading
@click.option("--panel", help="From sequencing, read only this panel's sites and regions.")
@options.seed
@options.jobs
def command(files: tuple[Path, ...], out: Path, panel: str | None, **settings: Any) -> None:
    """Read arrays, RNA, bisulfite counts or qPCR, and write them as AnnData (.h5ad)."""
    mm.io.h5ad.require_h5ad_name(out, inputs=files)
    data = reading_options.read(files, settings, panel=panel and mm.load_panel(panel))
    mm.io.write_h5ad(data, out)
    click.echo(f"{mm.io.h5ad.in_words(data)}: {out}")
