"""Matrices stored as Parquet, in either orientation."""

from collections.abc import Sequence

from anndata import AnnData

from methylmark.io.reading import Reading, Source
from methylmark.schema import InputError


def accepts(source: Source) -> bool:
    return source.suffix in (".parquet", ".pq")


def read(source: Source, reading: Reading) -> AnnData:
    import polars as pl

    from methylmark.io.matrices.assembly import read_grid
    from methylmark.io.matrices.grid import Grid, Loaded
    from methylmark.io.numeric import MAX_VALUES

    def load(texts: Sequence[int], numbers: Sequence[int]) -> Loaded:
        if table.select(pl.len()).collect().item() * len(numbers) > MAX_VALUES:
            raise InputError(f"{source} holds over {MAX_VALUES:,} values, which is past the limit.")
        labels = table.select(pl.nth(list(texts)).cast(pl.String)).collect()
        if labels.to_series().has_nulls():
            raise InputError(f"{source} has rows with no id. Name them or remove them.")
        values = table.select(pl.nth(list(numbers)).cast(pl.Float32)).collect().to_numpy(order="c", writable=True)
        return [column.to_list() for column in labels], values

    try:
        table = pl.scan_parquet(source.path.resolve(), glob=False)
        head = table.head(100).collect()
        if not any(dtype in (pl.String, pl.Categorical) or dtype.is_integer() for dtype in head.dtypes):
            raise InputError(f"{source} has no column of ids. Write it with its index.")
        rows = [
            ["" if cell is None else str(cell) for cell in row] for row in head.head(100_000 // head.width + 2).rows()
        ]
        return read_grid(Grid(head.columns, rows, load, source), reading)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"{source} is not a whole Parquet matrix: {str(error).splitlines()[0]}") from error
