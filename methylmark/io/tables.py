"""Small tables with named columns: sample sheets and annotations in, results out."""

import re
from collections.abc import Iterable

import pandas as pd

from methylmark.io.atomic import PathLike, atomic_path
from methylmark.io.text import MISSING, open_bytes, sniff
from methylmark.schema import InputError

# What a spreadsheet would run as a formula. A lone sign, such as a strand, is harmless.
_FORMULA = re.compile(r"^(?=[=@\t\r]|[-+].)")


def read_table(path: PathLike) -> pd.DataFrame:
    """Read a delimited table as text, so that ids keep their zeros. Empty rows and columns are dropped.

    Missing cells are NaN. `infer_numbers` turns numeric columns into numbers.
    """
    import polars as pl

    layout = sniff(path)
    with open_bytes(path) as stream:
        for _ in range(layout.skip):
            stream.readline()
        body = stream.read().decode()
    schema = {f"column_{i + 1}": pl.String for i in range(len(layout.header))}
    try:
        cells = pl.read_csv(
            body.lstrip("\r\n").encode(),
            has_header=False,
            separator=layout.separator,
            schema=schema,
            raise_if_empty=False,
        )
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{path}: its rows do not fit its header ({str(error).splitlines()[0]}).") from error
    text = pl.all().str.strip_chars()
    if layout.decimal_comma:
        text = text.str.replace(r"^([-+]?\d*),(\d+([eE][-+]?\d+)?)$", "${1}.${2}")
    cells = cells.select(text.replace([word for word in MISSING if word != "-"], None))
    table = pd.DataFrame({i: column.to_numpy() for i, column in enumerate(cells)}).set_axis(layout.header, axis=1)
    used = table.notna().any().to_numpy() | (table.columns != "")
    return table.loc[:, used].dropna(how="all").reset_index(drop=True)


def infer_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """A copy in which each column that holds only numbers is numeric. Codes such as ``007`` stay text."""

    def convert(column: pd.Series) -> pd.Series:
        numbers = pd.to_numeric(column, errors="coerce")
        if numbers.count() != column.count() or column.astype(str).str.match(r"0\d").any():
            return column
        return numbers

    return table.apply(convert) if table.size else table.copy()


def find_column(columns: Iterable[str], names: Iterable[str]) -> str | None:
    """The column called by the earliest of `names`, whatever its letter case, spaces and punctuation."""
    by_key = {_key(column): column for column in reversed(list(columns))}
    return next((by_key[_key(name)] for name in names if _key(name) in by_key), None)


def write_table(table: pd.DataFrame, path: PathLike, *, header: bool = True) -> None:
    """Write a table atomically, as TSV or, by its suffix, CSV. A named index becomes the first column.

    Text that a spreadsheet would run as a formula gains a leading apostrophe.
    """
    safe = table.reset_index(drop=not any(table.index.names) or table.index.name in table).rename(columns=_as_text)
    for name in safe.select_dtypes(exclude=["number", "bool", "datetime"]):
        safe[name] = safe[name].astype(object).map(_as_text)
    with atomic_path(path) as scratch:
        separator = "," if ".csv" in scratch.suffixes else "\t"
        safe.to_csv(scratch, sep=separator, index=False, header=header, lineterminator="\n")


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", str(name)).casefold()
