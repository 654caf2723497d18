"""Delimited matrices in either orientation, and GEO supplements with their signals and detection p-values."""

from anndata import AnnData

from methylmark.io.file_ids import bare_name
from methylmark.io.matrices.assembly import read_grid
from methylmark.io.matrices.grid import text_grid
from methylmark.io.reading import Reading, Source


def accepts(source: Source) -> bool:
    return True


def read(source: Source, reading: Reading) -> AnnData:
    return read_grid(text_grid(source, source.layout), reading, sample=bare_name(source.path))
