"""Probe positions."""

import pandas as pd

from methylmark import schema
from methylmark.genome import BUILDS, UNSTATED, build_name, chromosome_name
from methylmark.io.atomic import PathLike
from methylmark.io.samples import require_unique
from methylmark.io.tables import find_column, read_table
from methylmark.schema import InputError

_PROBE = ("probe", "probe_id", "IlmnID", "name", "id", "cpg", "feature")
_CHROM = ("chr", "chrom", "chromosome", "seqnames")
_ONE_BASED = ("pos", "position", "MAPINFO")


def read_annotation(path: PathLike, *, genome: str | None = None) -> pd.DataFrame:
    """Read a table of probe positions.

    Columns ``chr`` and ``pos`` (1-based) are on `genome`; ``chr_hg19``, ``pos_hg19`` and their hg38 twins name their
    own build. ``start`` and ``end`` are 1-based where equal, and as in BED otherwise.

    Returns
    -------
    A table indexed by probe, with 0-based positions under `schema.chrom_key` and `schema.position_key` for each
    build, and the gene and island where the file has them.
    """
    table = read_table(path)
    probes = table[find_column(table.columns, _PROBE) or table.columns[0]]
    require_unique(probes, what="probe", where=path)
    columns: dict[str, pd.Series] = {}
    suffixes = {"": build_name(genome) if genome else UNSTATED} | {build: build for build in BUILDS}
    for suffix, build in suffixes.items():
        chrom = find_column(table.columns, [name + suffix for name in _CHROM])
        position = _zero_based(table, suffix)
        if chrom and position is not None:
            placed = table[chrom].notna() & position.notna()
            names = {name: chromosome_name(name) for name in table[chrom].dropna().unique()}
            columns[schema.chrom_key(build)] = table[chrom].map(names).where(placed, "").astype("category")
            columns[schema.position_key(build)] = position.where(placed, -1).astype("int64")
    if not columns:
        raise InputError(f"{path} has no positions. It needs columns probe, chr and pos (1-based).")
    for key in (schema.GENE, schema.ISLAND):
        if column := find_column(table.columns, [key]):
            columns[key] = table[column].fillna("")
    return pd.DataFrame(columns).set_axis(pd.Index(probes.to_numpy(), name="probe"))


def _zero_based(table: pd.DataFrame, suffix: str) -> pd.Series | None:
    def numbers(*names: str) -> pd.Series | None:
        column = find_column(table.columns, [name + suffix for name in names])
        return pd.to_numeric(table[column], errors="coerce") if column else None

    position, start, end = numbers(*_ONE_BASED), numbers("start"), numbers("end")
    if position is not None:
        return position - 1
    if start is None or end is None:
        return None
    return start - 1 if start.equals(end) else start
