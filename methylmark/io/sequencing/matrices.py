"""Read counts and their positions as AnnData."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import polars as pl
from anndata import AnnData

from methylmark import schema
from methylmark.io.sequencing.loci import LONE_SUFFIX
from methylmark.schema import InputError

MAX_CELLS = 1_500_000_000  # 18 GB in three layers: 50 whole genomes, or 1,700 samples at EPIC's sites


def require_room(cells: int) -> None:
    """Refuse more samples times sites than the limit."""
    if cells > MAX_CELLS:
        raise InputError(
            f"These files hold over {MAX_CELLS:,} values, which is past the limit. "
            "Read only an array's sites with --annotation, or a panel's with --panel."
        )


def describe_loci(
    chroms: pd.Categorical, positions: np.ndarray, *, folded: np.ndarray, genome: str, names: Sequence[str] = ()
) -> pd.DataFrame:
    """The ``var`` of sequenced sites. After those with `names`, ids are 1-based: ``chr1:10469``."""
    named = len(names)
    folded = np.r_[np.array([not name.endswith(LONE_SUFFIX) for name in names], bool), folded[named:]]
    chrom = pl.Series(list(chroms.categories), dtype=pl.String).gather(chroms.codes[named:].astype(np.int64))
    parts = pl.DataFrame({"chrom": chrom, "at": positions[named:] + 1, "folded": folded[named:]})
    suffix = pl.when("folded").then(pl.lit("")).otherwise(pl.lit(LONE_SUFFIX))
    ids = parts.select(pl.format("{}:{}{}", "chrom", "at", suffix)).to_series().to_numpy()
    used = chroms.remove_unused_categories()
    columns = {schema.chrom_key(genome): used.reorder_categories(sorted(used.categories))}
    index = pd.Index(np.concatenate([np.asarray(names, dtype=object), ids]))
    return pd.DataFrame({**columns, schema.position_key(genome): positions, "folded": folded}, index=index)


def count_matrix(
    methylated: np.ndarray, unmethylated: np.ndarray, *, obs: pd.DataFrame, var: pd.DataFrame, min_depth: int
) -> AnnData:
    """Betas, missing below `min_depth`, with the counts as layers."""
    betas = methylated + unmethylated
    betas[betas < max(min_depth, 1)] = np.nan
    np.divide(methylated, betas, out=betas)
    uns = {schema.KIND: "counts", schema.MODALITY: "methylation", schema.SCALE: "beta"}
    layers = {schema.METHYLATED: methylated, schema.UNMETHYLATED: unmethylated}
    return AnnData(betas, obs=obs, var=var, uns=uns, layers=layers)
