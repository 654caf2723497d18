"""Plain matrices of features by samples."""

from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from methylmark import schema
from methylmark.genome import build_name
from methylmark.io.atomic import PathLike, atomic_path
from methylmark.io.numeric import read_numeric
from methylmark.io.samples import Samples, join_samples, require_unique
from methylmark.io.scale import looks_like_probes, settle_scale
from methylmark.io.text import sniff
from methylmark.schema import InputError


def read_matrix(
    path: PathLike,
    *,
    samples: Samples | None = None,
    modality: str | None = None,
    scale: str | None = None,
    specimen: str | None = None,
    genome: str | None = None,
    drop_unmatched: bool = False,
) -> AnnData:
    """Read a delimited matrix, plain or compressed, with a row per feature and a column per sample.

    Parameters
    ----------
    samples
        A sample sheet (a path or a DataFrame) to join by id.
    modality, scale
        What the values are, where their ids and range do not settle it.
    specimen, genome
        Facts that the file does not state, to keep with the data.
    drop_unmatched
        Leave out samples that the sheet lacks, instead of refusing.

    Returns
    -------
    Samples x features, float32, with NaN for missing values and the modality and scale in ``uns``.
    """
    layout = sniff(path)
    if len(layout.header) < 2:
        raise InputError(f"{path} has one column. A matrix needs feature ids, then a column per sample.")
    features, values = read_numeric(path, layout)
    names = layout.header[1:]
    if "" in names:
        named = np.array(names) != ""
        if not np.isnan(values[:, ~named]).all():
            raise InputError(f"{path} has a column of values with no name in the header. Name it or remove it.")
        names, values = [name for name in names if name], values[:, named]
    if not values.size:
        raise InputError(f"{path} has a header but no values.")
    if looks_like_probes(names):
        names, features, values = features, names, values.T
    require_unique(names, what="sample id", where=path)
    require_unique(features, what="feature id", where=path)
    modality, scale = settle_scale(values, features, modality=modality, scale=scale, where=path)
    uns = {schema.KIND: "array", schema.MODALITY: modality, schema.SCALE: scale, schema.SOURCES: [str(Path(path))]}
    if specimen:
        uns[schema.SPECIMEN] = schema.find_name(specimen, schema.SPECIMENS, what="specimen")
    if genome:
        uns[schema.GENOME] = build_name(genome)
    obs, var = pd.DataFrame(index=pd.Index(names, name="sample")), pd.DataFrame(index=pd.Index(features))
    data = AnnData(values.T, obs=obs, var=var, uns=uns)
    return data if samples is None else join_samples(data, samples, drop_unmatched=drop_unmatched)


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
