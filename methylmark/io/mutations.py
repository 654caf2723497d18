"""Tables with a row for each somatic mutation, such as MAF files, which run to tens of millions of rows."""

import re

import numpy as np
import pandas as pd
import polars as pl

from methylmark.io.atomic import PathLike
from methylmark.io.tables import category_codes, find_column, parse_cells
from methylmark.io.text import MISSING, head_lines, line_blocks, read_ahead, sniff
from methylmark.io.workbooks import as_text_file
from methylmark.schema import InputError, find_name, some_of

SAMPLE, CHROMOSOME, POSITION = "sample", "chromosome", "1-based position"

_NAMES = {
    SAMPLE: ("sample", "tumor_sample_barcode", "sample_id", "icgc_sample_id", "donor_id"),
    CHROMOSOME: ("chrom", "chromosome", "chr"),
    POSITION: ("pos", "position", "start_position", "chromosome_start"),
}
_BUILD = ("ncbi_build", "assembly_version")
_PRAGMA = re.compile(r"#[\w.]+ \S+\s*")  # one of the GDC's lists every aliquot, and is too long for a cell
_BLOCK_BYTES = 1 << 23


def column_of(columns: list[str] | pd.Index, what: str) -> str:
    """The name of the column with the `SAMPLE`, the `CHROMOSOME` or the `POSITION`."""
    column = find_column(columns, _NAMES[what])
    if column is None:
        raise InputError(f"The mutations need a column with the {what}, named one of {some_of(_NAMES[what])}.")
    return column


def require_one_build(mutations: pd.DataFrame) -> None:
    """TCGA's older files are on GRCh37 and the GDC's on GRCh38, and joined they would blur each other's bins."""
    column = find_column(mutations.columns, _BUILD)
    stated = [] if column is None else mutations[column].dropna().unique()
    if len({"38" in str(build) for build in stated}) > 1:
        raise InputError(f"The mutations are on several genome builds: {some_of(stated)}. Keep those of one.")


def read_mutations(path: PathLike, *, label: str | None = None) -> pd.DataFrame:
    """The sample, the place, any stated build and the column `label`. A MAF's hundred others are never held."""
    with as_text_file(path) as text_file:
        layout = sniff(text_file, ["" if _PRAGMA.fullmatch(line) else line for line in head_lines(text_file)])
        header = layout.header
        wanted = [column_of(header, what) for what in _NAMES]
        wanted += [find_column(header, _BUILD) or wanted[0], find_name(label or wanted[0], header, what="column")]
        places = sorted(set(map(header.index, wanted)))
        blocks = read_ahead(line_blocks(text_file, skip=layout.skip, size=_BLOCK_BYTES))
        position = header.index(column_of(header, POSITION))
        parts = [_typed(parse_cells(b, layout, where=path, places=places), places.index(position)) for b in blocks]
    if not parts:
        raise InputError(f"{path} holds no mutations.")
    columns = {header[place]: _for_pandas(column) for place, column in zip(places, pl.concat(parts), strict=True)}
    return pd.DataFrame(columns, copy=False).dropna(how="all")


def _typed(cells: pl.DataFrame, position: int) -> pl.DataFrame:
    """A position that is no number becomes missing, and is refused with its row."""
    number = pl.nth(position).str.strip_chars().str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return cells.with_columns(number, pl.exclude(cells.columns[position]).cast(pl.Categorical))


def _for_pandas(column: pl.Series) -> np.ndarray | pd.Categorical:
    if column.dtype == pl.Float64:
        return column.to_numpy()
    codes, spellings = category_codes(column)
    plain = [None if name.strip() in MISSING else name.strip() for name in spellings]
    return pd.Categorical(plain).take(codes, allow_fill=True)
