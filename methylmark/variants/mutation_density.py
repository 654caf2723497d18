"""Where each cancer type's tumours hold more, or fewer, of their mutations than other types do."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from methylmark.genome import chromosome_name
from methylmark.io.atomic import PathLike
from methylmark.io.samples import Samples, read_samples
from methylmark.io.tables import find_column, read_table
from methylmark.schema import InputError, find_name, log, some_of
from methylmark.stats.fdr import benjamini_hochberg
from methylmark.stats.quasi_likelihood import each_against_the_rest
from methylmark.stats.tmm import effective_sizes
from methylmark.variants.calls import MAX_POSITION
from methylmark.variants.groups import groups_of_two_or_more
from methylmark.variants.regions import Bins

_COLUMNS = {
    "sample": ("sample", "tumor_sample_barcode", "sample_id", "icgc_sample_id", "donor_id"),
    "chromosome": ("chrom", "chromosome", "chr"),
    "1-based position": ("pos", "position", "start_position", "chromosome_start"),
}


def density_regions(
    mutations: PathLike | pd.DataFrame,
    *,
    label: str,
    samples: Samples | None = None,
    exclude_samples: Iterable[str] = (),
    bin_size: int = 1_000_000,
    fdr: float = 0.05,
    n_regions: int = 25,
) -> pd.DataFrame:
    """Each cancer type's bins of high and of low mutation density: of those within the FDR, the largest changes.

    Parameters
    ----------
    mutations
        A row per mutation, with a sample, a chromosome and a 1-based position, as in a MAF file.
    label
        The column with the cancer type, in `samples` if that sheet is given and in `mutations` otherwise.
    exclude_samples
        Samples to leave out. The paper leaves out PCAWG's exclusion list and its microsatellite-unstable tumours.

    Returns
    -------
    ``chrom``, ``start``, ``end``, ``cancer_type``, ``density`` (high or low), ``log2_fold_change``, ``p`` and ``fdr``.
    """
    table = mutations if isinstance(mutations, pd.DataFrame) else read_table(mutations)
    counts, bins = mutation_counts(table, bin_size)
    sheet = read_samples(samples, ids=counts.index) if samples is not None else _by_sample(table)
    types = sheet[find_name(label, sheet.columns, what="column")].reindex(counts.index)
    excluded = counts.index.str.casefold().isin(listed := [str(name).strip().casefold() for name in exclude_samples])
    if listed and not excluded.any():
        raise InputError(f"No sample is on the exclusion list, which has {some_of(listed, 3)}. Use the same ids.")
    if excluded.any() or types.isna().any():
        log.warning(f"Left out {excluded.sum()} excluded samples, and {types[~excluded].isna().sum()} with no type.")
    types = groups_of_two_or_more(types[~excluded].dropna(), what="cancer type")
    values = counts.loc[types.index].to_numpy()
    bins, values = bins[values.any(axis=0)], values[:, values.any(axis=0)]
    test = each_against_the_rest(values, types.cat.codes.to_numpy(), effective_sizes(values))
    chosen = []
    for name, change, p in zip(types.cat.categories, test.log2_fold_change, test.p, strict=True):
        found = bins.assign(cancer_type=name, density=np.where(change > 0, "high", "low"), log2_fold_change=change)
        found = found.assign(p=p, fdr=benjamini_hochberg(p)).iloc[np.argsort(-np.abs(change), kind="stable")]
        chosen.append(
            found[found["fdr"] < fdr].groupby("density").head(n_regions).sort_values("density", kind="stable")
        )
    return pd.concat(chosen, ignore_index=True)


def mutation_counts(mutations: pd.DataFrame, bin_size: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Counts of samples x autosomal bins, and the bins."""
    sample, chrom, position = (mutations[_column(mutations, what)] for what in _COLUMNS)
    at = pd.to_numeric(position, errors="coerce")
    if (bad := ~at.between(1, MAX_POSITION) | (at % 1 > 0) | sample.isna() | chrom.isna()).any():
        raise InputError(
            f"Mutation {bad.to_numpy().argmax() + 1} needs a sample, a chromosome and a whole position from 1."
        )
    at = at.astype(np.int64) - 1
    chrom = chrom.map({name: chromosome_name(str(name)) for name in chrom.unique()}).astype(object)
    once = ~pd.concat([sample, chrom, at], axis=1).duplicated().to_numpy()  # annotators write a row per transcript
    sample, chrom, at = sample[once], chrom[once], at[once]
    bins = Bins((at.groupby(chrom).max() + 1).to_dict(), bin_size)
    column = (chrom.map(bins.first) + at // bin_size).dropna()
    row, names = pd.factorize(sample[chrom.isin(list(bins.first))].astype(str), sort=True)
    counts = np.bincount(row * len(bins) + column.to_numpy(np.int64), minlength=len(names) * len(bins))
    return pd.DataFrame(counts.reshape(len(names), -1), index=names), bins.table()


def _column(mutations: pd.DataFrame, what: str) -> str:
    column = find_column(mutations.columns, _COLUMNS[what])
    if column is None:
        raise InputError(f"The mutations need a column with the {what}, named one of {some_of(_COLUMNS[what])}.")
    return column


def _by_sample(mutations: pd.DataFrame) -> pd.DataFrame:
    first = mutations.drop_duplicates(sample := _column(mutations, "sample"))
    return first.set_axis(first[sample].astype(str))
