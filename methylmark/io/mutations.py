"""Tables with a row for each somatic mutation, such as MAF files, which run to tens of millions of rows."""

import re

import pandas as pd

from methylmark.io.atomic import PathLike
from methylmark.io.long_tables import read_long_table
from methylmark.io.tables import find_column
from methylmark.io.text import head_lines, sniff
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
        sample, chrom, position = (column_of(layout.header, what) for what in _NAMES)
        others = [find_column(layout.header, _BUILD), label and find_name(label, layout.header, what="column")]
        return read_long_table(text_file, layout, texts=[sample, chrom, *filter(None, others)], numbers=[position])
