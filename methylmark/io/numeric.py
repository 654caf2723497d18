"""Large numeric text tables, parsed block by block into one float32 array."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import polars as pl

from methylmark.io.atomic import PathLike
from methylmark.io.text import MAX_LINE_BYTES, MISSING, Layout, open_bytes, split_line
from methylmark.schema import InputError

MAX_VALUES = 4_000_000_000  # 16 GB; an EPIC array of 4,000 samples fits

_BLOCK_BYTES = 32 << 20


def read_numeric(path: PathLike, layout: Layout) -> tuple[list[str], np.ndarray]:
    """The first column as row ids, and the other columns as a rows x columns array, with NaN for missing."""
    ids: list[str] = []
    values = np.empty((0, len(layout.header) - 1), dtype=np.float32)
    with open_bytes(path) as stream:
        for _ in range(layout.skip):
            stream.readline()
        for block in _blocks_of_lines(stream):
            frame = _parse(block, layout, path)
            start = len(ids)
            ids.extend(frame.to_series(0).to_list())
            if len(ids) * values.shape[1] > MAX_VALUES:
                raise InputError(f"{path} holds over {MAX_VALUES:,} values, which is past the limit.")
            values.resize((len(ids), values.shape[1]), refcheck=False)  # grows in place, so memory never doubles
            values[start:] = frame.drop(frame.columns[0]).to_numpy()
    return ids, values


def _blocks_of_lines(stream: BinaryIO) -> Iterator[bytes]:
    while block := stream.read(_BLOCK_BYTES):
        if lines := (block + stream.readline(MAX_LINE_BYTES)).lstrip(b"\r\n"):
            yield lines


def _parse(block: bytes, layout: Layout, path: PathLike) -> pl.DataFrame:
    try:
        frame = _read_csv(block, layout, pl.Float32)
    except pl.exceptions.PolarsError:
        _require_full_rows(block, layout, path)
        frame = _parse_cell_by_cell(block, layout, path)
    if frame.to_series(-1).has_nulls():
        separators = np.count_nonzero(np.frombuffer(block, np.uint8) == ord(layout.separator))
        if separators != frame.height * (frame.width - 1):
            _require_full_rows(block, layout, path)
    row_id = pl.first().str.strip_chars().replace("", None)
    frame = frame.with_columns(row_id)
    if frame.to_series(0).has_nulls():
        frame = frame.filter(~pl.all_horizontal(pl.all().is_null()))
    if frame.to_series(0).has_nulls():
        raise InputError(f"{path} has rows with values but no id in the first column. Name them or remove them.")
    return frame


def _read_csv(block: bytes, layout: Layout, value_type: type[pl.DataType]) -> pl.DataFrame:
    schema = {f"column_{i + 1}": value_type if i else pl.String for i in range(len(layout.header))}
    return pl.read_csv(
        block,
        has_header=False,
        separator=layout.separator,
        schema=schema,
        null_values="NA",
        decimal_comma=layout.decimal_comma,
    )


def _parse_cell_by_cell(block: bytes, layout: Layout, path: PathLike) -> pl.DataFrame:
    """The slower way, which takes padding and every spelling of missing, and can name a bad cell."""
    try:
        cells = _read_csv(block, layout, pl.String)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{path} is not a well-formed table: {str(error).splitlines()[0]}") from error
    ids, *columns = cells.get_columns()
    parsed = [ids]
    for name, column in zip(layout.header[1:], columns, strict=True):
        text = column.str.strip_chars()
        numbers = (text.str.replace(",", ".") if layout.decimal_comma else text).cast(pl.Float32, strict=False)
        bad = (numbers.is_null() & ~text.is_in(MISSING)).arg_true()
        if len(bad):
            raise InputError(
                f"{path}: {text[bad[0]]!r} in row {ids[bad[0]]!r}, column {name!r}, is not a number. "
                "Correct it, or write NA for a missing value."
            )
        parsed.append(numbers)
    return pl.DataFrame(parsed)


def _require_full_rows(block: bytes, layout: Layout, path: PathLike) -> None:
    width = len(layout.header)
    for line in block.decode().splitlines():
        if line.count(layout.separator) != width - 1:
            cells = split_line(line, layout.separator)
            if any(cells) and len(cells) != width:
                raise InputError(
                    f"{path}: row {cells[0][:60]!r} has {len(cells)} cells where the header has {width}. "
                    "The file may be cut off; otherwise correct or remove that row."
                )
