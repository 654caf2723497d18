"""Tables whose features are genome positions."""

import numpy as np
import pandas as pd

from methylmark.io.feature_ids import POSITION_ID
from methylmark.io.reading import Reading
from methylmark.io.sequencing.loci import MAX_POSITION, Contigs
from methylmark.io.sequencing.matrices import describe_loci
from methylmark.schema import InputError, log


def loci_of_ids(ids: list[str], reading: Reading, where: object) -> pd.DataFrame | None:
    """The ``var`` of ids such as ``chr1:10469``, which are 1-based unless the user says otherwise."""
    import polars as pl

    parts = pl.Series(ids, dtype=pl.String).str.extract_groups(POSITION_ID.pattern).struct.unnest()
    chrom, start, end, lone = (column.to_numpy() for column in parts)
    if pd.isna(chrom).any():
        raise InputError(f"{where}: {ids[int(pd.isna(chrom).argmax())]!r} is not a position such as chr1:10469.")
    ranges = not pd.isna(end).any()
    return loci(chrom, start, end if ranges else None, reading, where, one_based=True, folded=pd.isna(lone))


def loci(
    chrom: np.ndarray,
    start: np.ndarray,
    end: np.ndarray | None,
    reading: Reading,
    where: object,
    *,
    one_based: bool,
    folded: np.ndarray,
) -> pd.DataFrame | None:
    """The ``var`` of CpGs given as text; None for wider regions. `one_based` is what a start alone would be."""
    starts = _whole_numbers(start, where)
    widths = None if end is None else np.unique(_whole_numbers(end, where) - starts)
    if widths is not None and not np.isin(widths, (0, 1, 2)).all():
        return None
    if reading.genome is None:
        raise InputError(f"{where} holds positions, and does not state their build. Pass --genome hg19 or hg38.")
    by_width = {(0,): "1-based", (2,): "0-based"}
    implied = ("1-based" if one_based else None) if widths is None else by_width.get(tuple(widths))
    coordinates = reading.coordinates or implied
    if coordinates is None:
        raise InputError(f"{where} does not say how its positions count. Pass --coordinates 0-based or 1-based.")
    positions = starts - (coordinates == "1-based")
    if pd.isna(chrom).any() or (positions < 0).any():
        raise InputError(f"{where} has rows with no chromosome, or with position 0 where they are 1-based.")
    contigs = Contigs()
    keys = contigs.keys(pd.Series(chrom), pd.Series(positions))
    if folded.all() and (np.diff(np.sort(keys)) == 1).any():  # whole CpGs cannot be one base apart
        folded = ~folded
    if not folded.all():
        log.warning(f"{where} has a row for each strand of a CpG. They stay apart, as single cytosines.")
    return describe_loci(*contigs.split(keys), folded=folded, genome=reading.genome)


def _whole_numbers(cells: np.ndarray, where: object) -> np.ndarray:
    numbers = pd.to_numeric(pd.Series(cells), errors="coerce").to_numpy(float)
    bad = ~((numbers >= 0) & (numbers <= MAX_POSITION) & (numbers == np.floor(numbers)))
    if bad.any():
        raise InputError(f"{where}: {cells[int(bad.argmax())]!r} is not a position.")
    return numbers.astype(np.int64)
