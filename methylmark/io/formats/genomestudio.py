"""GenomeStudio's final reports. A table exported by itself has no sections, and is read as a text matrix."""

from anndata import AnnData

from methylmark.io.matrices.assembly import read_grid
from methylmark.io.matrices.grid import text_grid
from methylmark.io.reading import Reading, Source
from methylmark.io.text import Layout, sniff_section


def accepts(source: Source) -> bool:
    return _layout(source) is not None


def read(source: Source, reading: Reading) -> AnnData:
    return read_grid(text_grid(source, _layout(source) or source.layout, until=b"["), reading)


def _layout(source: Source) -> Layout | None:
    return sniff_section(source.path, source.lines, r"(Sample|Group) (Methylation|Probe|Gene) Profile")
