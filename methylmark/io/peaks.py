"""Peaks of open chromatin, as MACS2 and HMMRATAC write them, and tables of their counts."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from methylmark.genome import chromosome_name
from methylmark.io.atomic import PathLike
from methylmark.io.file_ids import bare_name
from methylmark.io.long_tables import read_long_table
from methylmark.io.samples import require_unique
from methylmark.io.tables import category_codes, find_column, parse_cells
from methylmark.io.text import Layout, head_lines, line_blocks, sniff
from methylmark.schema import InputError, some_of

MAX_PEAKS = 5_000_000

_FURTHEST = 1 << 40
_SCORE, _THICK_START, _THICK_END = 4, 6, 7
_SIGNAL = {".narrowpeak": 6, ".broadpeak": 6, ".gappedpeak": 12}
_BY_WIDTH = {10: ".narrowpeak", 15: ".gappedpeak"}  # ENCODE names its peak files .bed.gz


def read_peaks(path: PathLike) -> pd.DataFrame:
    """``chrom``, ``start``, ``end`` and ``signal``, from narrowPeak, broadPeak, gappedPeak or BED with a score.

    Of a gappedPeak it takes the thick part, which is the open stretch between the flanking nucleosomes.
    """
    rows = [line.split() for line in head_lines(path)]
    skip = next((i for i, cells in enumerate(rows) if len(cells) > 2 and cells[1].isdecimal()), None)
    if skip is None or len(rows[skip]) <= _SCORE:
        raise InputError(f"{path} holds no peaks with a signal. Give narrowPeak, gappedPeak, or BED with a score.")
    kind = next((suffix.lower() for suffix in Path(path).suffixes if suffix.lower() in _SIGNAL), "")
    kind = kind or _BY_WIDTH.get(len(rows[skip]), "")
    columns = {"start": 1, "end": 2, "score": _SCORE, "signal": _SIGNAL.get(kind, _SCORE)}
    columns |= {"thick_start": _THICK_START, "thick_end": _THICK_END} if kind == ".gappedpeak" else {}
    table = _read_columns(path, skip, len(rows[skip]), columns)
    start, end, signal = (table[name].to_numpy() for name in ("start", "end", "signal"))
    if kind == ".gappedpeak":
        thick = (table["thick_end"] > table["thick_start"]).to_numpy()
        start, end = np.where(thick, table["thick_start"], start), np.where(thick, table["thick_end"], end)
    if not (signal > 0).any():  # MACS3's hmmratac fills in the score alone
        signal = table["score"].fill_null(0).to_numpy()
    if not ((start >= 0) & (end > start) & (end < _FURTHEST) & np.isfinite(signal)).all():
        raise InputError(f"{path}: each peak needs a 0-based start, a larger end and a signal.")
    if not (signal > 0).any():
        raise InputError(
            f"{path} gives every peak a signal of 0, so none can be ranked. If MACS3's hmmratac wrote it, call the "
            "peaks again with a release that writes narrowPeak."
        )
    codes, spellings = category_codes(table["chrom"])
    chrom = pd.Categorical([chromosome_name(name) for name in spellings]).take(codes)
    return pd.DataFrame(
        {"chrom": chrom, "start": start.astype(np.int64), "end": end.astype(np.int64), "signal": signal}
    )


def _read_columns(path: PathLike, skip: int, width: int, numbers: dict[str, int]) -> pl.DataFrame:
    """The chromosome and some columns of `numbers`, in which only the score may be missing."""
    layout, places, parts = Layout("\t", False, [""] * width, skip), sorted({0, *numbers.values()}), []
    picked = {name: pl.nth(places.index(place)).cast(pl.Float64, strict=False) for name, place in numbers.items()}
    for block in line_blocks(path, skip=skip, size=1 << 22) if places[-1] < width else ():
        if b" " in block or b"\t\t" in block:
            block = b"\n".join(b"\t".join(line.split()) for line in block.splitlines())
        cells = parse_cells(block, layout, where=path, places=places).filter(pl.any_horizontal(pl.all().is_not_null()))
        parts.append(cells.select(chrom=pl.first().cast(pl.Categorical), **picked))
        if sum(map(len, parts)) > MAX_PEAKS:
            raise InputError(f"{path} has over {MAX_PEAKS:,} peaks, which is past the limit.")
    if not parts or any(column.has_nulls() for part in parts for column in part.drop("score")):
        raise InputError(f"{path} has a line that is not a peak, or is cut off.")
    return pl.concat(parts)


def read_peak_counts(source: PathLike | pd.DataFrame, samples: list[str]) -> tuple[pd.DataFrame, np.ndarray]:
    """The peaks of a table of counts, and the counts as `samples` x peaks. A column may be named by its BAM file."""
    if isinstance(source, pd.DataFrame):
        chrom, *columns = _count_columns(list(source.columns), samples)
        table = source
    else:
        layout = sniff(source)
        chrom, *columns = _count_columns(layout.header, samples)
        table = read_long_table(source, layout, texts=[chrom], numbers=columns)
    numbers = np.array([pd.to_numeric(table[name], errors="coerce").to_numpy(float) for name in columns])
    if not numbers.size or not all(((row >= 0) & (row < _FURTHEST) & (row == np.floor(row))).all() for row in numbers):
        raise InputError(
            "Each peak needs a start, an end and a count in every sample, all whole numbers. Give raw counts."
        )
    codes, spellings = pd.factorize(table[chrom], use_na_sentinel=False)
    chroms = np.array([chromosome_name(str(name)) for name in spellings], dtype=object)[codes]
    start, end = numbers[:2].astype(np.int64)
    return pd.DataFrame({"chrom": chroms, "start": start, "end": end}), numbers[2:].astype(np.float32)


def _count_columns(header: list[str], samples: list[str]) -> list[str]:
    """Those of the chromosome, the start, the end and each sample."""
    names = (("chrom", "chr", "chromosome", "seqnames"), ("start",), ("end",))
    place = [column for choices in names if (column := find_column(header, choices)) is not None]
    if len(place) < len(names):
        raise InputError("The counts need the columns chrom, start and end, and then a column for each sample.")
    require_unique(header, what="column name", where="the counts")
    columns = {bare_name(Path(str(name))).casefold(): name for name in header}
    if missing := [name for name in samples if name.casefold() not in columns]:
        raise InputError(f"The counts have no column for {some_of(missing)}. Use the sheet's ids.")
    return [*place, *(columns[name.casefold()] for name in samples)]
