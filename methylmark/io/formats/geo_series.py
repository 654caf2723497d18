"""GEO series matrices, with the samples' characteristics."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd
from anndata import AnnData

from methylmark.io.feature_ids import modality_of
from methylmark.io.geo import SeriesHeader, is_series, read_series_header
from methylmark.io.matrices.assembly import read_grid
from methylmark.io.matrices.grid import text_grid
from methylmark.io.reading import Reading, Source
from methylmark.io.samples import join_samples
from methylmark.io.tables import infer_numbers
from methylmark.io.text import Layout, line_blocks, open_text, sniff, split_line
from methylmark.schema import InputError

_END = "!series_matrix_table_end"


def accepts(source: Source) -> bool:
    return is_series(source.lines)


def read(source: Source, reading: Reading) -> AnnData:
    header = read_series_header(source.path)
    with open_text(source.path) as stream:
        lines = (line.rstrip("\n") for line in itertools.islice(stream, header.lines, header.lines + 50))
        head = list(itertools.takewhile(lambda line: _END not in line.lower(), lines))
    if sum(any(split_line(line, header.separator)) for line in head) < 2:
        raise _empty_table(source, header)
    layout = sniff(source.path, head)
    rows = [cells for line in head[layout.skip :] if any(cells := split_line(line, layout.separator))]
    layout = replace(layout, skip=header.lines + layout.skip)
    grid = replace(text_grid(source, layout, _blocks(source, layout)), rows=rows)
    modality = reading.modality or modality_of(grid.cells(0)) or _modality(header.samples)
    data = read_grid(grid, replace(reading, modality=modality, orientation="samples-in-columns"))
    return data if header.samples.empty else join_samples(data, infer_numbers(header.samples))


def _blocks(source: Source, layout: Layout) -> Iterator[bytes]:
    from methylmark.io.numeric import BLOCK_BYTES

    if not (yield from line_blocks(source.path, skip=layout.skip, size=BLOCK_BYTES, until=_END.encode())):
        raise InputError(f"{source} is cut off: it lacks the line {_END}. Copy or download it again.")


def _modality(samples: pd.DataFrame) -> str | None:
    """RNA whose ids are not those of miRNAs is mRNA."""
    return "mrna" if "molecule" in samples and samples["molecule"].str.contains("RNA").all() else None


def _empty_table(source: Source, header: SeriesHeader) -> InputError:
    files = ", ".join(address.rpartition("/")[2] for address in header.supplements)
    return InputError(
        f"The table of {source} is empty: this series keeps its values in supplementary files"
        f"{f' ({files})' if files else ''}. Read one of those, and pass this file as --samples."
    )
