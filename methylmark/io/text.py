"""The layout of a delimited text file: its separator, its decimal mark, and where its header is."""

import contextlib
import csv
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from xopen import xopen

from methylmark.io.atomic import PathLike
from methylmark.schema import InputError

MISSING = ("", "NA", "na", "N/A", "n/a", "NaN", "nan", "NAN", "null", "NULL", "Null", "#N/A", "#NA", "<NA>", ".", "-")
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
MAX_LINE_BYTES = 64 << 20

_SEPARATORS = ("\t", ";", ",", "|", " ")
_COMMA_NUMBER = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+")
_HEAD_LINES, _HEAD_BYTES = 200, 1 << 18


@dataclass(frozen=True)
class Layout:
    """How to parse a table. `header` has one name per column: R's short header gains an empty first name."""

    separator: str
    decimal_comma: bool
    header: list[str]
    skip: int  # lines before the first row of data


@contextlib.contextmanager
def open_bytes(path: PathLike) -> Iterator[BinaryIO]:
    """Open a plain or compressed file. Damage met while reading it becomes an `InputError`."""
    try:
        with xopen(path, "rb", threads=0) as stream:
            yield stream
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is cut off or damaged ({error}). Copy or download it again.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel: 'CSV UTF-8').") from error


def head_lines(path: PathLike) -> list[str]:
    """The first lines of a text file, enough to tell its layout."""
    lines: list[str] = []
    size = 0
    with open_bytes(path) as stream:
        while len(lines) < _HEAD_LINES and (size < _HEAD_BYTES or len(lines) < 12):
            line = stream.readline(MAX_LINE_BYTES)
            if not line:
                break
            if len(line) == MAX_LINE_BYTES:
                raise InputError(f"{path} has a line of over {MAX_LINE_BYTES >> 20} MB, which is past the limit.")
            size += len(line)
            lines.append(line.decode("utf-8-sig").rstrip("\r\n"))
    return lines


def sniff(path: PathLike) -> Layout:
    """Find the layout of a table, past any title, comments and empty rows above it."""
    lines = head_lines(path)
    content = {i: line for i, line in enumerate(lines) if line.strip() and not line.startswith(("# ", "##", "sep="))}
    if not content:
        raise InputError(f"{path} is empty.")
    try:
        separator, width = _choose_separator(list(content.values()))
        split = {i: split_line(line, separator) for i, line in content.items()}
    except csv.Error as error:
        raise InputError(f"{path} is not a delimited text table: {error}.") from error
    rows = {i: cells for i, cells in split.items() if any(cells)}
    if not rows:
        raise InputError(f"{path} is empty.")
    at = list(rows)[find_header(list(rows.values()), width)]
    header = rows[at] if len(rows[at]) != width - 1 else ["", *rows[at]]
    body = [cell for i, cells in rows.items() if i > at for cell in cells[:1000]]
    return Layout(separator, _has_decimal_commas(body, separator, path), header, at + 1)


def split_line(line: str, separator: str) -> list[str]:
    """The unquoted, unpadded cells of one line."""
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def find_header(rows: list[list[str]], width: int) -> int:
    """Which of a table's first non-empty rows is its header: titles above it fill few of its `width` columns."""

    def has_number(i: int) -> bool:
        return i < len(rows) and any(NUMBER.fullmatch(cell) for cell in rows[i][1:])

    for i, cells in enumerate(rows):
        if 2 * sum(map(bool, cells)) <= width or (width == 2 and len(cells) > 2):
            continue
        if width == 2 and i and has_number(i):
            return i - 1  # one sample, under a header of one name
        if len(cells) == width or has_number(i + 1) or not has_number(i + 2):
            return i
    return 0


def _choose_separator(lines: list[str]) -> tuple[str, int]:
    """The first separator that cuts most lines into the same number of columns, and that number."""
    sample = lines[-20:]
    best = (0.0, "\t", 1)
    for separator in _SEPARATORS:
        width, count = Counter(len(split_line(line, separator)) for line in sample[::-1]).most_common(1)[0]
        # Decimal commas and spaces within names cut rows evenly too, so earlier separators get the benefit.
        if width > 1 and count / len(sample) > best[0] + 0.3:
            best = (count / len(sample), separator, width)
    return best[1], best[2]


def _has_decimal_commas(cells: list[str], separator: str, path: PathLike) -> bool:
    with_comma = [cell for cell in cells if "," in cell and _COMMA_NUMBER.fullmatch(cell)]
    if with_comma and separator != ";" and all(_THOUSANDS.fullmatch(cell) for cell in with_comma):
        raise InputError(
            f"{path}: the comma in {with_comma[0]!r} could mark decimals or thousands. "
            "Save the file with decimal points and no thousands separator."
        )
    return bool(with_comma)
