"""A compiled reader for rows of plain numbers. It gives polars' very values, or else leaves the block to polars."""

from collections.abc import Sequence

import numba
import numpy as np

from methylmark.io.text import MISSING, Layout

_SKIPPED, _TEXT = -1, -2
_NEWLINE, _RETURN, _QUOTE, _PLUS, _MINUS, _ZERO, _E = b'\n\r"+-0e'
_POWERS = 10.0 ** np.arange(31)
_FULL = 10**17  # later digits cannot move a float32
_WORDS = np.array([int.from_bytes(b"\1" + word.encode()) for word in MISSING])
# A double that lies this near to halfway between two float32s could round either way, given its own last bits.
_LOST_BITS, _HALFWAY, _SLACK = (1 << 29) - 1, 1 << 28, 8


def read_plain(
    block: bytes, layout: Layout, texts: Sequence[int], numbers: Sequence[int]
) -> tuple[bytes, np.ndarray] | None:
    """The `texts` as rows of their own, in the file's order, and the `numbers`. None if any cell is unusual."""
    data = np.frombuffer(block if block.endswith(b"\n") else block + b"\n", np.uint8)
    roles = np.full(len(layout.header), _SKIPPED)
    roles[list(numbers)], roles[list(texts)] = np.arange(len(numbers)), _TEXT
    values, text = np.empty((len(data) // len(roles) + 1, len(numbers)), np.float32), np.empty(len(data), np.uint8)
    marks = ord(layout.separator), ord("," if layout.decimal_comma else ".")
    n_rows, size = _read_rows(data, roles, *marks, values, text)
    return None if n_rows < 0 else (text[:size].tobytes(), values[:n_rows])


@numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False)  # counting references would double its time
def _read_rows(
    data: np.ndarray, roles: np.ndarray, separator: int, point: int, values: np.ndarray, text: np.ndarray
) -> tuple[int, int]:
    """The number of rows, or -1, and the size of the text. Every scan stops at the newline that ends `data`."""
    at = row = size = 0
    while at < len(data):
        for column in range(len(roles)):
            if roles[column] >= 0:
                end, value = _number(data, at, point)
                if end < 0:
                    end, value = _missing(data, at, separator), np.nan
                values[row, roles[column]] = value
            else:
                end = _text_end(data, at, separator)
            if end < 0:
                return -1, 0
            if roles[column] == _TEXT:
                for i in range(at, end + 1):
                    text[size], size = data[i] if i < end else separator, size + 1
            is_last = column == len(roles) - 1
            end += is_last and data[end] == _RETURN
            if data[end] != (_NEWLINE if is_last else separator):
                return -1, 0
            at = end + 1
        text[size - 1] = _NEWLINE
        row += 1
    return row, size


@numba.njit(inline="always")
def _digit(data: np.ndarray, at: int) -> int:
    """Above 9 for any other byte."""
    return (int(data[np.uint64(at)]) - _ZERO) & 255


@numba.njit(inline="always", error_model="numpy")
def _number(data: np.ndarray, at: int, point: int) -> tuple[int, float]:
    """Where a number such as ``-0.25`` or ``1e-05`` ends, or -1, and its value."""
    is_negative = data[np.uint64(at)] == _MINUS
    at = first = at + is_negative
    digits = exponent = 0
    while _digit(data, at) <= 9 and digits < _FULL:
        digits, at = 10 * digits + _digit(data, at), at + 1
    if at == first:
        return -1, 0.0
    if data[np.uint64(at)] == point:
        at += 1
        while _digit(data, at) <= 9:
            if digits < _FULL:
                digits, exponent = 10 * digits + _digit(data, at), exponent - 1
            at += 1
    if data[np.uint64(at)] | 32 == _E:
        sign = -1 if data[at + 1] == _MINUS else 1
        at = first = at + 1 + (sign < 0 or data[at + 1] == _PLUS)
        power = 0
        while _digit(data, at) <= 9 and power < 100:
            power, at = 10 * power + _digit(data, at), at + 1
        exponent += sign * power if at > first else len(_POWERS) * 100
    if abs(exponent) >= len(_POWERS):
        return -1, 0.0
    value = digits / _POWERS[-exponent] if exponent < 0 else digits * _POWERS[exponent]
    is_doubtful = abs((np.float64(value).view(np.int64) & _LOST_BITS) - _HALFWAY) <= _SLACK or value > 1e38
    return -1 if is_doubtful else at, -value if is_negative else value


@numba.njit(inline="always")
def _missing(data: np.ndarray, at: int, separator: int) -> int:
    """Where a spelling of missing ends, or -1."""
    word = 1
    while data[at] != separator and data[at] > _RETURN and word < 1 << 40:
        word, at = word << 8 | data[at], at + 1
    for known in _WORDS:
        if word == known:
            return at
    return -1


@numba.njit(inline="always")
def _text_end(data: np.ndarray, at: int, separator: int) -> int:
    """Where a cell of text ends, or -1. Quotes may only stand around the whole of it."""
    is_quoted = data[at] == _QUOTE
    at += is_quoted
    while data[at] != _NEWLINE and data[at] != _RETURN and data[at] != _QUOTE and (is_quoted or data[at] != separator):
        at += 1
    return -1 if is_quoted != (data[at] == _QUOTE) else at + is_quoted
