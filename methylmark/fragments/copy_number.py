"""Copy number from the scan's depth: z-scores against healthy samples, segments, and driver genes' weights."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from methylmark.fragments.bins import SEX_CHROMOSOMES
from methylmark.fragments.depth import Depth
from methylmark.fragments.settings import SCAN, ScanSettings
from methylmark.fragments.tracks import GENE_COLUMNS
from methylmark.io.atomic import PathLike
from methylmark.io.feature_table import FAMILY
from methylmark.io.tables import find_column, read_table
from methylmark.schema import InputError, some_of
from methylmark.stats.segments import MIN_BASES, MIN_Z, baseline, find_segments, z_scores

FEWEST_HEALTHY = 5

# Textbook drivers, of equal weight, for when no table is given.
ONCOGENES = """AKT1 ALK BRAF CCND1 CDK4 CTNNB1 EGFR ERBB2 ERBB3 FGFR1 FGFR2 FGFR3 FLT3 GNA11 GNAQ GNAS HRAS IDH1 IDH2
KIT KRAS MAP2K1 MAPK1 MET MTOR MYC MYCN NFE2L2 NRAS PDGFRA PIK3CA PTPN11 RAC1 RAF1 RET SF3B1 U2AF1"""
SUPPRESSORS = """ACVR1B ACVR2A APC ARID1A ARID2 ATM AXIN1 B2M BAP1 BRCA1 BRCA2 CASP8 CDH1 CDKN1A CDKN1B CDKN2A CTCF FAT1
FBXW7 KEAP1 MAP2K4 MAP3K1 MEN1 NF1 NF2 PBRM1 PIK3R1 PTCH1 PTEN RB1 RNF43 SETD2 SMAD2 SMAD4 STK11 TGFBR2 TP53 TSC1 VHL"""


@dataclass(frozen=True, eq=False)
class DepthBins:
    """A dataset's autosomal depth bins. Sex chromosomes would call every man or woman altered."""

    columns: np.ndarray
    table: pd.DataFrame  # chrom, start and end
    balance: np.ndarray | None  # each bin's share of the drivers' weight: positive for oncogenes

    @classmethod
    def of(cls, data: AnnData, drivers: PathLike | None = None) -> "DepthBins | None":
        """None if the data do not come from a scan, or hold too few bins for a segment."""
        if SCAN not in data.uns:
            return None
        columns = np.flatnonzero((data.var[FAMILY] == Depth.name) & ~data.var["chrom"].isin(SEX_CHROMOSOMES))
        table = data.var.iloc[columns][["chrom", "start", "end"]].astype({"chrom": object, "start": int, "end": int})
        if (table["end"] - table["start"]).sum() < MIN_BASES:
            return None
        balance = _balance(table, ScanSettings.of(data).gene_table(), read_drivers(drivers))
        if drivers and balance is None:
            raise InputError(f"No gene of {drivers} is in the scan's TSS track, which places them. Scan with --tss.")
        return cls(columns, table, balance)

    def parameters(self) -> dict[str, Any]:
        """What the ``copy_number`` step needs besides a baseline."""
        layout = {"chroms": pd.factorize(self.table["chrom"])[0].astype(np.int32), "min_bins": self.min_bins}
        return layout if self.balance is None else layout | {"balance": self.balance}

    @property
    def min_bins(self) -> int:
        """The bins in the shortest segment."""
        return -(-MIN_BASES // int((self.table["end"] - self.table["start"]).max()))


class CopyNumber(NamedTuple):
    """`z` is samples x `bins`. `segments` has a row per gain or loss, with BED's coordinates."""

    z: pd.DataFrame
    bins: pd.DataFrame
    segments: pd.DataFrame


def call_copy_number(data: AnnData, *, healthy: Iterable[str]) -> CopyNumber:
    """Every sample's z-scores and segments, against the samples whose ids are `healthy`.

    A healthy sample is set against the others, so that it looks as a new one would.
    """
    bins, ids = DepthBins.of(data), list(dict.fromkeys(healthy))
    if bins is None:
        raise InputError("Copy number needs the depth bins of `methylmark fragments`, over 2 Mb or more of autosomes.")
    rows = data.obs_names.get_indexer(ids)
    if (rows < 0).any() or len(rows) < FEWEST_HEALTHY:
        unknown = f" The data lack {some_of(np.array(ids)[rows < 0])}." if (rows < 0).any() else ""
        raise InputError(f"The baseline needs the ids of {FEWEST_HEALTHY} or more healthy samples.{unknown}")
    z, n = np.asarray(data.X[:, bins.columns], dtype=np.float32), len(rows)
    mean, sd = baseline(z[rows])
    chroms, found = bins.parameters()["chroms"], []
    for i, sample in enumerate(data.obs_names):
        if i in rows:
            away = (z[i] - mean) * n / (n - 1)
            others = np.maximum((n - 1) * sd**2 - away**2 * (n - 1) / n, 0) / (n - 2)
            z[i] = z_scores(away, 0 * mean, np.sqrt(others))
        else:
            z[i] = z_scores(z[i], mean, sd)
        found += [(sample, *_describe(bins.table, z[i], *s)) for s in find_segments(z[i], chroms, bins.min_bins)]
    segments = pd.DataFrame(found, columns=["sample", "chrom", "start", "end", "direction", "mean_z", "share_altered"])
    return CopyNumber(pd.DataFrame(z, index=data.obs_names, columns=bins.table.index, copy=False), bins.table, segments)


def read_drivers(path: PathLike | None) -> pd.Series:
    """Each driver's weight, by its name in capitals: positive for an oncogene, and negative for a suppressor.

    A table has a gene, a role and perhaps a score. A gene takes its commoner role, and is weighed by the rank of
    its best score.
    """
    if path is None:
        return pd.Series(dict.fromkeys(ONCOGENES.split(), 1.0) | dict.fromkeys(SUPPRESSORS.split(), -1.0))
    table = read_table(path)
    wanted = (GENE_COLUMNS, ("role", "role_in_cancer", "type", "class"), ("weight", "score", "consensus_score"))
    gene, role, score = (find_column(table.columns, names) for names in wanted)
    if gene is None or role is None:
        raise InputError(f"{path} needs the columns gene and role (oncogene or tsg).")
    roles, genes = table[role].fillna(""), table[gene].str.upper()
    oncogene, suppressor = (
        roles.str.contains(words, flags=re.IGNORECASE).astype(int) for words in (r"oncogene|\bog\b", "tsg|suppressor")
    )
    sides = np.sign((oncogene - suppressor).groupby(genes).sum())
    sides = sides[sides != 0]
    if sides.empty:
        raise InputError(f"{path}: column {role!r} names no oncogene or tsg.")
    scores = pd.to_numeric(table[score], errors="coerce") if score else pd.Series(1.0, table.index)
    return sides * scores.groupby(genes).max()[sides.index].rank(na_option="top")


def _balance(bins: pd.DataFrame, genes: pd.DataFrame, weights: pd.Series) -> np.ndarray | None:
    balance, total = np.zeros(len(bins)), 0.0
    drivers = genes.assign(weight=genes["gene"].map(str.upper).map(weights)).dropna(subset="weight")
    for chrom, on_it in drivers.groupby("chrom"):
        rows = np.flatnonzero(bins["chrom"] == chrom)
        if len(rows):  # a gene in a masked bin goes with the bin before it
            before = bins["start"].to_numpy()[rows].searchsorted(on_it["tss"], "right") - 1
            np.add.at(balance, rows[np.maximum(before, 0)], on_it["weight"].to_numpy())
            total += on_it["weight"].abs().sum()
    return balance / total if total else None


def _describe(bins: pd.DataFrame, z: np.ndarray, first: int, last: int, direction: int) -> tuple[Any, ...]:
    inside = z[first : last + 1][~np.isnan(z[first : last + 1])]
    place = bins["chrom"].iloc[first], bins["start"].iloc[first], bins["end"].iloc[last]
    return *place, "gain" if direction > 0 else "loss", inside.mean(), (direction * inside > MIN_Z).mean()
