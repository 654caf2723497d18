"""Plain matrices of features by samples."""

from typing import Any

import numpy as np
from anndata import AnnData

from methylmark.io.atomic import PathLike, atomic_path
from methylmark.io.dispatch import Paths, read
from methylmark.io.samples import Samples


def read_matrix(paths: Paths, *, samples: Samples | None = None, **options: Any) -> AnnData:
    """Read a matrix of methylation or expression: text, a workbook, Parquet, GEO, MAGE-TAB, GDC or GenomeStudio.

    The `options` are those of `read`. Signals and detection p-values are kept as layers.
    """
    return read(paths, samples=samples, **options)


def write_matrix(data: AnnData, path: PathLike, *, decimals: int = 6) -> None:
    """Write features x samples as tab-separated text, gzipped if the name ends in ``.gz``."""
    import polars as pl
    from xopen import xopen

    with atomic_path(path) as scratch, xopen(scratch, "wb", threads=0) as stream:
        for start in range(0, data.n_vars, 20_000):
            part = slice(start, start + 20_000)
            frame = pl.from_numpy(np.asarray(data.X)[:, part].T, schema=list(data.obs_names), orient="row")
            frame = frame.fill_nan(None).insert_column(0, pl.Series("feature", list(data.var_names[part])))
            text = frame.write_csv(separator="\t", include_header=not start, float_precision=decimals, null_value="NA")
            stream.write(text.encode())
