"""Spreadsheets, which go to the text readers as their first sheet."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from methylmark.io.atomic import PathLike
from methylmark.io.scratch import scratch_folder
from methylmark.schema import InputError

_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")


@contextlib.contextmanager
def as_text_file(path: PathLike) -> Iterator[Path]:
    """Yield `path`, or for a workbook a scratch text file of the same stem. Errors name the workbook."""
    path = Path(path)
    if path.suffix.lower() not in _SUFFIXES:
        yield path
        return
    with scratch_folder() as folder:
        text_file = Path(folder, path.stem + ".tsv")
        _write_first_sheet(path, text_file)
        try:
            yield text_file
        except InputError as error:
            raise InputError(str(error).replace(str(text_file), str(path))) from error


def _write_first_sheet(path: Path, text_file: Path) -> None:
    import fastexcel
    import polars as pl

    try:
        workbook = fastexcel.read_excel(path.read_bytes())
        sheets = (workbook.load_sheet(name, header_row=None, dtypes="string") for name in workbook.sheet_names)
        cells = next((sheet.to_polars() for sheet in sheets if sheet.height), pl.DataFrame())
    except fastexcel.FastExcelError as error:
        raise InputError(f"{path} is not a readable workbook ({str(error).splitlines()[0]}). Save it again.") from error
    cells = cells.select(pl.all().str.replace_all(r"\s*[\r\n]+\s*", " ").str.strip_suffix(" 00:00:00"))
    text_file.write_bytes(cells.write_csv(separator="\t", include_header=False).encode())
