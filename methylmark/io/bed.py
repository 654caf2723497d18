"""BED files of regions."""

import pandas as pd

from methylmark.genome import chromosome_name
from methylmark.io.atomic import PathLike
from methylmark.io.text import open_bytes
from methylmark.schema import InputError


def read_bed(path: PathLike) -> pd.DataFrame:
    """Read regions as ``chrom``, ``start``, ``end`` (0-based, half-open) and ``name`` (empty where absent)."""
    with open_bytes(path) as stream:
        lines = stream.read().decode("utf-8-sig").splitlines()
    rows: list[tuple[str, int, int, str]] = []
    for number, line in enumerate(lines, start=1):
        cells = [cell.strip() for cell in line.strip().split("\t" if "\t" in line else None)]
        if not any(cells) or line.startswith(("#", "track", "browser")):
            continue
        if len(cells) >= 3 and cells[1].isdecimal() and cells[2].isdecimal() and int(cells[1]) < int(cells[2]):
            rows.append((chromosome_name(cells[0]), int(cells[1]), int(cells[2]), "".join(cells[3:4])))
        elif rows or any(cell.isdecimal() for cell in cells[1:3]):  # anything else is a header or a title
            raise InputError(f"{path}, line {number}: BED needs a chromosome, a 0-based start and a larger end.")
    if not rows:
        raise InputError(f"{path} holds no regions. BED needs a chromosome, a start and an end on each line.")
    return pd.DataFrame(rows, columns=["chrom", "start", "end", "name"])
