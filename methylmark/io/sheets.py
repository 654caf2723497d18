"""The layouts of sample sheets: plain tables, Illumina's, MAGE-TAB's SDRF, and the header of a GEO series."""

import re
from dataclasses import dataclass

import pandas as pd

from methylmark.io.atomic import PathLike
from methylmark.io.geo import is_series, read_series_header
from methylmark.io.tables import find_column, read_table
from methylmark.io.text import head_lines, sniff_section
from methylmark.io.workbooks import as_text_file

FILE_COLUMN = re.compile(r"(?i)(^|[\W_])(files?|file.?names?|basename|(file)?path)$|^sentrix_name$")
ID_COLUMNS = ("sample_id", "sample", "sample_name", "id", "geo_accession", "barcode")

_SDRF_FIELD = re.compile(r"(?i)(characteristics?|factor\s*value|comment|parameter\s*value)\s*\[(.+)\]")
_SDRF_PLUMBING = re.compile(r"(?i)term source|term accession|protocol ref|unit\s*\[|$")


@dataclass(frozen=True)
class Sheet:
    """A sheet as text, before its id column is chosen."""

    table: pd.DataFrame
    id_columns: tuple[str, ...] = ID_COLUMNS
    repeats_samples: bool = False  # an SDRF has a row for each file or channel
    fault: str = ""  # why its ids may match nothing

    def one_row_each(self, id_column: str) -> pd.DataFrame:
        """The table, with the rows of one sample merged where the layout repeats them."""
        if not self.repeats_samples or self.table[id_column].is_unique:
            return self.table
        groups = self.table.groupby(id_column, sort=False, as_index=False)
        return groups.agg(lambda cells: "; ".join(cells.dropna().unique()) or None)


def read_sheet(path: PathLike) -> Sheet:
    """Read a sample sheet of any layout."""
    with as_text_file(path) as text_file:
        lines = head_lines(text_file)
        if is_series(lines):
            return Sheet(read_series_header(text_file).samples, ("geo_accession", "title"))
        section = sniff_section(text_file, lines, "Data")
        table = read_table(text_file, section, until=b"[" if section else b"")
    return _from_sdrf(table) if is_sdrf(list(table.columns)) else _with_sentrix_names(table)


def is_sdrf(header: list[str]) -> bool:
    """Whether a header is that of a MAGE-TAB sample and data relationship file."""
    return find_column(header, ["Source Name"]) is not None and any(map(_SDRF_FIELD.match, header))


def _from_sdrf(table: pd.DataFrame) -> Sheet:
    """``Characteristics [sex]`` becomes ``sex``. A later, different column of that name keeps its full one."""
    columns: dict[str, pd.Series] = {}
    for heading, cells in table.items():
        field = _SDRF_FIELD.match(heading)
        name = field[2].strip() if field else heading
        if not _SDRF_PLUMBING.match(heading) and not (name in columns and columns[name].equals(cells)):
            columns.setdefault(heading if name in columns else name, cells)
    table = pd.DataFrame(columns)
    names = [find_column(table.columns, [name]) for name in ("Source Name", "Assay Name", "Hybridization Name")]
    finest = max(filter(None, names), key=lambda name: table[name].nunique())
    return Sheet(table, (finest,), repeats_samples=True)


def _with_sentrix_names(table: pd.DataFrame) -> Sheet:
    """Arrays are named by slide and position, which Illumina's sheets keep in two columns."""
    slide = find_column(table.columns, ["Sentrix_ID", "Sentrix_Barcode", "SentrixBarcode_A", "Slide"])
    position = find_column(table.columns, ["Sentrix_Position", "SentrixPosition_A", "Array"])
    if not (slide and position and table.columns.is_unique):
        return Sheet(table)
    rounded = [cell for cell in table[slide].dropna() if "e+" in cell.lower()]
    fault = rounded and (
        f"A spreadsheet has rounded the sample sheet's {slide} to {rounded[0]}, and its digits are lost. "
        "Format that column as text, and enter the ids again."
    )
    return Sheet(table.assign(sentrix_name=table[slide] + "_" + table[position]), fault=fault or "")
