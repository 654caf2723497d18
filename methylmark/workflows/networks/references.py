"""What a study may be given besides features and labels: reference regions, and tumour fractions."""

from pathlib import Path

import pandas as pd
from anndata import AnnData

from methylmark.genome import chromosome_name
from methylmark.io.atomic import PathLike
from methylmark.io.feature_table import FAMILY
from methylmark.io.samples import read_samples
from methylmark.io.tables import find_column, read_table
from methylmark.schema import InputError, find_name, some_of
from methylmark.variants.features import DENSITY, density_feature
from methylmark.workflows.networks.inputs import GENOME, Input

_REGION_COLUMNS = ["chrom", "start", "end", "cancer_type", "density"]


def read_density_regions(source: PathLike | pd.DataFrame, inputs: dict[str, Input]) -> pd.DataFrame:
    """The table of `methylmark.variants.density_regions`, with each region's ``feature`` in the genome network."""
    features = inputs[GENOME].features if GENOME in inputs else None
    if features is None or not (features[FAMILY] == DENSITY).any():
        raise InputError("--density-regions needs the variant densities of `methylmark variants`.")
    table = source if isinstance(source, pd.DataFrame) else read_table(source)
    columns = [find_column(table.columns, [name]) for name in _REGION_COLUMNS]
    if None in columns:
        raise InputError(f"The density regions need the columns {some_of(_REGION_COLUMNS)}.")
    table = table[columns].set_axis(_REGION_COLUMNS, axis=1).dropna().astype(str)
    places = zip(table["chrom"], *(table[side].str.removesuffix(".0") for side in ("start", "end")), strict=True)
    table["feature"] = [density_feature(chromosome_name(chrom), start, end) for chrom, start, end in places]
    table = table[table["feature"].isin(features.index)].reset_index(drop=True)
    if table.empty:
        raise InputError("No density region is one of the variants' bins. Make both with the same --bin-size.")
    return table.assign(density=table["density"].str.lower())


def sheet_column(data: AnnData, name: str | None, *usual: str) -> pd.Series | None:
    """The column that the user named, or else one of the `usual` names if there is one."""
    column = find_name(name, data.obs.columns, what="sample sheet column") if name else find_column(data.obs, usual)
    return None if column is None else data.obs[column]


def tumor_fractions(data: AnnData, source: PathLike | None) -> pd.Series | None:
    """From the table of `methylmark tumor-fraction`, or from a column of the sample sheet."""
    if source is not None and Path(source).is_file():
        table = read_samples(source, ids=list(data.obs_names))
        column = table[find_name("tumor_fraction", table.columns, what=f"column in {source} called")]
    else:
        column = sheet_column(data, str(source or ""), "tumor_fraction", "tumour_fraction")
    if column is None:
        return None
    fractions = pd.to_numeric(column.astype(object), errors="coerce").reindex(data.obs_names)
    if source is not None and fractions.isna().all():
        raise InputError(f"{source} gives no tumour fraction for any of these samples, by their ids.")
    return fractions.rename("tumor_fraction") if fractions.notna().any() else None
