"""The methylation index of MethyLight wells, its scaling, and the checks of a run."""

import re

import numpy as np
import pandas as pd

from methylmark.io.qpcr.wells import CYCLES
from methylmark.schema import InputError, some_of

MAX_CONTROL_CT = 38  # later than this there is so little DNA that a silent target says nothing
LEAD_OVER_BLANK = 5  # cycles, at which contamination is 3% of the signal
MAX_REPLICATE_SD = 0.5
MAX_BACKGROUND = 0.05  # the 0% standard's signal, as a share of the 100% standard's

_NO_TEMPLATE = re.compile(r"(?i)ntc\b|no.?template|water$|h2o$|blank$|neg(ative)?.?(ctrl|control)")
_REACTION = ["run", "target", "sample"]


def relative_levels(wells: pd.DataFrame, control: str, notes: list[str]) -> pd.DataFrame:
    """For each run, target and sample: the ``level`` 2^-dCt against the control, and its ``log_level``.

    A silent well counts as no methylation where its control amplified, and is left out otherwise. The logarithm of
    no methylation is taken at the last cycle.
    """
    blank = wells["sample"].str.match(_NO_TEMPLATE)
    if len(dirty := wells.loc[blank & wells["ct"].notna(), "target"].unique()):
        notes.append(
            f"The no-template control amplified for {some_of(dirty)}: the run may be contaminated. Samples' wells not "
            f"{LEAD_OVER_BLANK} cycles ahead of it are left out."
        )
    blank_ct = wells["ct"].where(blank).groupby([wells["run"], wells["target"]]).transform("min")
    doubtful = (wells["ct"] > blank_ct - LEAD_OVER_BLANK) & wells["percent"].isna()
    controls = wells[~blank & (wells["target"] == control)]
    controls = controls.assign(ct=controls["ct"].where((controls["ct"] <= MAX_CONTROL_CT) & ~doubtful))
    targets = wells[~blank & (wells["target"] != control)]
    reference = np.where(doubtful[targets.index], np.nan, _control_cts(targets, controls))
    targets = targets.assign(delta=targets["ct"] - reference, floor=reference - CYCLES)
    groups = targets.groupby(_REACTION, sort=False)
    levels = groups.agg(
        delta=("delta", "mean"), sd=("delta", "std"), floor=("floor", "mean"), percent=("percent", "first")
    )
    share = groups["delta"].count() / groups["floor"].count()
    levels["level"] = (share * np.exp2(-levels["delta"])).where(share != 0, 0.0)
    levels["log_level"] = np.log2(levels["level"].where(share > 0)).fillna(levels["floor"])
    levels = levels.reset_index()
    for faulty, note in (
        (levels["level"].isna(), f"No well counts, or the control did not amplify by cycle {MAX_CONTROL_CT}, for"),
        (levels["sd"] > MAX_REPLICATE_SD, f"Replicates differ by an SD of over {MAX_REPLICATE_SD} cycles in"),
    ):
        if faulty.any():
            notes.append(f"{note}: {some_of(levels.loc[faulty, 'sample'].unique())}.")
    return levels


def scaled(levels: pd.DataFrame, scaling: str, notes: list[str]) -> pd.DataFrame:
    """The levels with the paper's ``index`` (-ddCt against the 100% standard) and a ``value`` from 0 to 1."""
    full, none = (_standard(levels, percent, notes) for percent in (100, 0))
    index = levels["log_level"] - np.log2(full.where(full > 0))
    if scaling == "cohort":
        comparable = index if index.notna().any() else levels["log_level"]
        cohort = comparable.where(levels["percent"].isna()).groupby(levels["target"])
        low, high = cohort.transform("min"), cohort.transform("max")
        if not (high > low).all():
            raise InputError("Cohort scaling needs two or more different samples. Use --qpcr-scaling standards.")
        return levels.assign(index=index, value=((comparable - low) / (high - low)).clip(0, 1))
    if len(lacking := levels.loc[~(full > 0), "target"].unique()):
        raise InputError(
            f"No 100% standard amplified for {some_of(lacking)}. Name the standards' wells 100% and 0%, "
            "or scale within the cohort with --qpcr-scaling cohort."
        )
    if none.isna().any():
        notes.append("A 0% standard is lacking, so unmethylated DNA is taken to give no signal.")
    background = (none / full).fillna(0)
    if len(blind := levels.loc[background >= 0.5, "target"].unique()):
        raise InputError(
            f"The 0% standard gives half the signal of the 100% one, or more, for {some_of(blind)}. Were they swapped?"
        )
    if len(leaky := levels.loc[background > MAX_BACKGROUND, "target"].unique()):
        notes.append(f"The 0% standard gives over {MAX_BACKGROUND:.0%} of the full signal for {some_of(leaky)}.")
    return levels.assign(index=index, value=((levels["level"] / full - background) / (1 - background)).clip(0, 1))


def dilution_series(levels: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """For each run and target with three or more methylated standards: the PCR ``efficiency`` and the line's ``r2``."""
    rows = []
    for (run, target), series in levels[levels["percent"] > 0].dropna(subset="log_level").groupby(["run", "target"]):
        if series["percent"].nunique() >= 3:
            x, y = np.log2(series["percent"].to_numpy(float)), series["log_level"].to_numpy(float)
            with np.errstate(all="ignore"):
                efficiency, r2 = np.exp2(1 / np.polyfit(x, y, 1)[0]) - 1, np.corrcoef(x, y)[0, 1] ** 2
            rows.append(
                (run.strip(":"), target, len(series), efficiency, r2, bool(0.8 <= efficiency <= 1.2 and r2 >= 0.95))
            )
    table = pd.DataFrame(rows, columns=["run", "target", "standards", "efficiency", "r2", "passed"])
    for row in table.itertuples():
        if not row.passed:
            notes.append(
                f"The dilution series of {row.target} fails: efficiency {row.efficiency:.0%} (80-120% passes), "
                f"r2 {row.r2:.2f} (0.95 passes). Its values are not proportional to methylation."
            )
    if unchecked := sorted(set(levels["target"]) - set(table["target"])):
        notes.append(f"There is no dilution series to check for {some_of(unchecked)}.")
    return table


def _control_cts(targets: pd.DataFrame, controls: pd.DataFrame) -> np.ndarray:
    """Each well's own control in a duplex reaction; otherwise the mean of its sample's in that run."""
    by_well, by_sample = ["run", "sample", "well"], ["run", "sample"]
    own, pooled = (controls.groupby(keys)["ct"].mean() for keys in (by_well, by_sample))
    wells, samples = (pd.MultiIndex.from_frame(targets[keys]) for keys in (by_well, by_sample))
    cts = pooled.reindex(samples).to_numpy(float)
    return np.where(wells.isin(own.index), own.reindex(wells).to_numpy(float), cts) if len(own) else cts


def _standard(levels: pd.DataFrame, percent: float, notes: list[str]) -> pd.Series:
    """A standard's level beside each row: its own run's, or the mean of the other runs'."""
    standard = levels["level"].where(levels["percent"] == percent)
    own = standard.groupby([levels["run"], levels["target"]]).transform("mean")
    pooled = standard.groupby(levels["target"]).transform("mean")
    if (own.isna() & pooled.notna()).any():
        notes.append(f"Some runs have no {percent}% standard of their own, and take that of the others.")
    return own.fillna(pooled)
