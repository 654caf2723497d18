"""MAGE-TAB data matrices and legacy TCGA level 3: a row of samples above a row of quantities."""

import itertools
import re
from dataclasses import replace

from anndata import AnnData

from methylmark.io.matrices.assembly import read_grid
from methylmark.io.matrices.grid import text_grid
from methylmark.io.reading import Reading, Source
from methylmark.io.text import sniff, split_line

_SAMPLES = re.compile(r'(?i)\s*"?(hybridi[sz]ation|assay|scan|normali[sz]ation|sample|source)[ ._]?(REF|name)')
_QUANTITIES = re.compile(
    r'(?i)\s*"?(reporter|composite[ ._]?element)[ ._]?(REF|identifier)|\s*"?(gene_id|gene)"?[\t;,]'
)
_TCGA_ANNOTATION = re.compile(r"(?i)gene.symbol|chromosome|genomic.coordinate")


def accepts(source: Source) -> bool:
    return _header_lines(source) is not None


def read(source: Source, reading: Reading) -> AnnData:
    first, second = _header_lines(source) or (0, 1)
    layout = sniff(source.path, [*[""] * second, *source.lines[second:]])
    samples = split_line(source.lines[first], layout.separator)
    samples += [""] * (len(layout.header) - len(samples))
    one_quantity = len(set(layout.header[1:])) == 1
    header = ["ID_REF"] + [
        sample if one_quantity else _column_name(sample, quantity)
        for sample, quantity in zip(samples[1:], layout.header[1:], strict=False)
    ]
    grid = text_grid(source, replace(layout, header=header))
    return read_grid(grid, replace(reading, orientation="samples-in-columns"))


def _column_name(sample: str, quantity: str) -> str:
    return quantity if _TCGA_ANNOTATION.fullmatch(quantity) else f"{sample} {quantity}".strip()


def _header_lines(source: Source) -> tuple[int, int] | None:
    filled = [i for i, line in enumerate(source.lines[:20]) if re.search(r"\w", line)]
    pairs = itertools.pairwise(filled)
    return next(
        ((i, j) for i, j in pairs if _SAMPLES.match(source.lines[i]) and _QUANTITIES.match(source.lines[j])), None
    )
