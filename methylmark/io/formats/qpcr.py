"""Tables of Ct values, from CFX, LightCycler and QuantStudio exports or typed by hand."""

import numpy as np
import pandas as pd
from anndata import AnnData

from methylmark import schema
from methylmark.io.atomic import PathLike
from methylmark.io.feature_ids import PROBE_ID
from methylmark.io.qpcr.methylight import dilution_series, relative_levels, scaled
from methylmark.io.qpcr.wells import CONTROL, find_layout, read_wells
from methylmark.io.reading import Reading, Source
from methylmark.io.tables import find_column, name_key, read_table
from methylmark.schema import InputError, some_of


def accepts(source: Source) -> bool:
    return find_layout(source) is not None


def read_together(sources: list[Source], reading: Reading) -> AnnData:
    wells = pd.concat([read_wells(source) for source in sources], ignore_index=True)
    targets = list(wells["target"].unique())
    if reading.assay is None and not any(map(PROBE_ID.fullmatch, targets)):
        cts = _by_sample(wells, "target", "ct")
        return AnnData(cts.to_numpy(np.float32), **_axes(cts), uns={schema.KIND: "qpcr", schema.SCALE: "ct"})
    notes: list[str] = []
    cpgs, control = _read_assay(reading.assay, targets, notes)
    levels = relative_levels(wells[wells["target"].isin([control, *cpgs["target"]])], control, notes)
    levels = scaled(levels, reading.qpcr_scaling, notes)
    series = dilution_series(levels, notes)
    samples = levels[levels["percent"].isna()].merge(cpgs, on="target")
    if samples.empty:
        raise InputError(f"{sources[0]} holds standards, and no samples.")
    values, indices = (_by_sample(samples, "cpg", name) for name in ("value", "index"))
    uns = {
        schema.KIND: "qpcr",
        schema.MODALITY: "methylation",
        schema.SCALE: "beta",
        "qpcr_scaling": reading.qpcr_scaling,
    }
    layers = {"methylation_index": indices.to_numpy(np.float32)}
    data = AnnData(values.to_numpy(np.float32), **_axes(values), uns=uns, layers=layers)
    if len(series):
        data.uns["dilution_series"] = series
    if reading.qpcr_scaling == "standards" and not series["passed"].all():  # a cohort's min-max claims no proportion
        data.obs[schema.REASON] = _failed_series(samples, series).reindex(data.obs_names, fill_value="").to_numpy()
    for note in notes:
        schema.add_note(data, note)
    return data


def _failed_series(samples: pd.DataFrame, series: pd.DataFrame) -> pd.Series:
    """Why the samples that were run beside a failed dilution series are unfit, by sample."""
    spoilt = samples.assign(run=samples["run"].str.strip(":")).merge(series[~series["passed"]], on=["run", "target"])
    return "the dilution series of " + spoilt.groupby("sample")["target"].first() + " failed in its run"


def _by_sample(rows: pd.DataFrame, feature: str, value: str) -> pd.DataFrame:
    means = rows.groupby(["sample", feature])[value].mean().unstack()
    return means.loc[rows["sample"].unique(), rows[feature].unique()]


def _axes(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    samples, features = pd.Index(table.index, dtype=object, name="sample"), pd.Index(list(table.columns), dtype=object)
    return {"obs": pd.DataFrame(index=samples), "var": pd.DataFrame(index=features)}


def _read_assay(
    assay: PathLike | pd.DataFrame | None, targets: list[str], notes: list[str]
) -> tuple[pd.DataFrame, str]:
    """A row for each target and CpG, in the run's spelling, and the control. A CpG's own id needs no table."""
    table = pd.DataFrame({"target": targets, "cpg": [name if PROBE_ID.fullmatch(name) else "?" for name in targets]})
    if assay is not None:
        table = assay if isinstance(assay, pd.DataFrame) else read_table(assay)
    names = [
        find_column(table.columns, names)
        for names in (["target", "assay"], ["cpg", "cpgs", "probe", "probes", "feature"])
    ]
    if None in names:
        raise InputError("The assay table needs the columns target and cpg.")
    spelt = {name_key(target): target for target in targets}
    rows = pd.DataFrame({"target": table[names[0]].map(name_key).map(spelt), "cpg": table[names[1]].astype(object)})
    rows = rows.dropna(subset="target")
    marked = rows["cpg"].isna() | rows["cpg"].astype(str).str.fullmatch(r"(?i)control|reference")
    controls = list(rows.loc[marked, "target"].unique()) or list(filter(CONTROL.match, targets))
    if len(controls) != 1:
        raise InputError(
            f"The run needs one control among its targets ({some_of(targets)}): call it C-LESS, "
            "or write 'control' as its cpg in the assay table."
        )
    rows = rows[(rows["target"] != controls[0]) & (rows["cpg"] != "?")]
    if rows.empty:
        raise InputError(f"The assay table has none of the run's targets ({some_of(targets)}).")
    if unknown := sorted(set(targets) - {*controls, *rows["target"]}):
        notes.append(f"Left out the targets that the assay table lacks: {some_of(unknown)}.")
    cpgs = rows.assign(cpg=rows["cpg"].astype(str).str.findall(r"[^\s;,|]+")).explode("cpg")
    return cpgs.assign(cpg=[name.lower() if PROBE_ID.fullmatch(name) else name for name in cpgs["cpg"]]), controls[0]
