"""The header of a GEO series matrix, which describes its samples."""

import re
from collections import Counter
from dataclasses import dataclass

import pandas as pd

from methylmark.io.atomic import PathLike
from methylmark.io.text import MISSING, open_text, split_line
from methylmark.schema import InputError

_KEY = re.compile(r'(?i)[" ]*!(series|sample)_\w+[" ]*([\t;,]?)')
_FIELDS = ("geo_accession", "title", "source_name", "description", "molecule", "platform_id", "supplementary_file")


@dataclass(frozen=True)
class SeriesHeader:
    samples: pd.DataFrame  # as text, with a column for each characteristic
    supplements: list[str]
    separator: str
    lines: int  # up to and with the line that opens the table


def is_series(lines: list[str]) -> bool:
    """Whether these are the first lines of a series matrix."""
    return any(_KEY.match(line) for line in lines[:10])


def read_series_header(path: PathLike) -> SeriesHeader:
    """Read up to the table. Characteristics are parsed cell by cell, as one row may hold several of them."""
    fields: dict[str, dict[int, str]] = {}
    supplements: list[str] = []
    seen: Counter[str] = Counter()
    separator, count = "\t", 0
    with open_text(path) as stream:
        for line in stream:
            count += 1
            if not (found := _KEY.match(line)):
                continue
            separator = found[2] or separator
            key, *cells = split_line(line.rstrip("\n"), separator)
            key = key.lower()
            if key == "!series_matrix_table_begin":
                break
            if key == "!series_supplementary_file":
                supplements += filter(None, cells)
            name = re.sub(r"_ch1\d*$", "", key.removeprefix("!sample_"))
            if name in _FIELDS or name.startswith("characteristics"):
                seen[name] += 1
                _add_row(fields, name if seen[name] == 1 else f"{name}_{seen[name]}", cells)
        else:
            raise InputError(f"{path} is cut off before its table. Copy or download it again.")
    samples = pd.DataFrame(fields, dtype=object).sort_index()
    samples = samples.mask(samples.isin(MISSING)).dropna(how="all").reset_index(drop=True)
    return SeriesHeader(samples, supplements, separator, count)


def _add_row(fields: dict[str, dict[int, str]], name: str, cells: list[str]) -> None:
    for sample, cell in enumerate(cells):
        key, colon, value = cell.partition(": ") if ": " in cell else cell.partition(":")
        if not (colon and name.startswith("characteristics")):
            key, value = name, cell
        if value := value.strip():
            column = fields.setdefault(key.strip() + ("_ch2" if "_ch2" in name and colon else ""), {})
            column[sample] = f"{column[sample]}; {value}" if column.get(sample, value) != value else value
