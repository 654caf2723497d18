"""Whether a matrix has its samples in columns or in rows."""

from methylmark.io.feature_ids import are_features
from methylmark.io.matrices.columns import FEATURE_ID_NAMES
from methylmark.io.matrices.grid import Grid
from methylmark.io.reading import Reading
from methylmark.io.samples import match_ids, read_samples
from methylmark.io.sheets import ID_COLUMNS
from methylmark.io.tables import find_column
from methylmark.schema import InputError

_SAMPLE_ID_NAMES = [name for name in ID_COLUMNS if name != "id"] + ["patient", "patient_id"]


def samples_in_rows(grid: Grid, id_column: int, reading: Reading) -> bool:
    """By the option, known feature ids, a panel's features, the sheet's ids, the id column's name, or the shape."""
    if reading.orientation:
        return reading.orientation == "samples-in-rows"
    rows = grid.cells(id_column)
    columns = [name for i, name in enumerate(grid.header) if i != id_column]
    if are_features(rows) or are_features(columns):
        return not are_features(rows)
    features = set(getattr(reading.panel, "features", ()))
    if features & {*rows, *columns}:
        return len(features.intersection(columns)) > len(features.intersection(rows))
    if reading.samples is not None:
        known = list(read_samples(reading.samples, ids=[*rows, *columns[:5000]]).index)
        in_rows, in_columns = (len(match_ids(ids, known)) for ids in (rows, columns[:5000]))
        if not (in_rows and in_columns):
            return in_rows > in_columns
    corner = grid.header[id_column : id_column + 1]
    if find_column(corner, _SAMPLE_ID_NAMES) and len(rows) <= len(columns):  # Xena heads its genes with "sample"
        return True
    if find_column(corner, FEATURE_ID_NAMES) or len(rows) >= min(len(columns), 100):
        return False
    raise InputError(
        f"{grid.where} could have its samples in rows or in columns. "
        "Pass --orientation samples-in-rows or samples-in-columns, or a sample sheet."
    )
