"""The panels of a discovery for plasma: its own with plasma scorers, and a wide signature for shallow sequencing."""

from dataclasses import replace

import numpy as np
import pandas as pd

from methylmark import schema
from methylmark.models.plasma import with_plasma_scorers
from methylmark.models.plasma_background import NOISIEST
from methylmark.panel.frozen import Panel
from methylmark.panel.parts import Region
from methylmark.panel.site_lists import spans_of
from methylmark.schema import InputError
from methylmark.workflows.discovery_result import Discovery

WIDE_FLANK = 300

_LEAST_GAIN = 0.05
_COLUMNS_AT_ONCE = 20_000


def for_plasma(found: Discovery, background: pd.DataFrame | None, n_wide: int | None) -> Discovery:
    """The discovery with any wide signature and, given a background's betas (samples x features), plasma scorers."""
    found = replace(found, extra_panels={"wide": wide_signature(found, n_wide)}) if n_wide else found
    if background is None:
        return found
    return replace(
        found,
        panel=with_plasma_scorers(found.panel, background),
        single_panel=with_plasma_scorers(found.single_panel, background),
        region_results=[replace(r, panel=with_plasma_scorers(r.panel, background)) for r in found.region_results],
    )


def wide_signature(found: Discovery, n_probes: int) -> Panel:
    """The probes that gain most among those that are low in the controls, with every CpG within `WIDE_FLANK` bases.

    A single read shows a large gain better than a steady one, so they are ranked by its size, and are not pruned. It
    is a site list: arrays say nothing of the flanks, so only control plasma can give them a background.
    """
    if found.feature_map is None:
        raise InputError("A wide signature needs the probes' positions: give --annotation.")
    build, features = found.feature_map.build, found.inputs.features
    chrom, position = schema.chrom_key(build), schema.position_key(build)
    placed = np.flatnonzero((features[position] >= 0) & (features[schema.MODALITY] == "methylation"))
    gains = np.concatenate(
        [_gains(found, part) for part in np.array_split(placed, len(placed) // _COLUMNS_AT_ONCE + 1)]
    )
    columns = placed[np.argsort(-gains, kind="stable")][: min(n_probes, np.count_nonzero(gains >= _LEAST_GAIN))]
    if not len(columns):
        raise InputError(f"No probe that is low in the controls gains {_LEAST_GAIN:g}, so there is no wide signature.")
    if len(columns) < n_probes:
        schema.log.warning(f"The wide signature has {len(columns)} probes: no more gain {_LEAST_GAIN:g}.")
    sites = features.iloc[columns].assign(column=columns).sort_values([chrom, position])
    starts_anew = (sites[chrom] != sites[chrom].shift()) | (sites[position].diff() > 2 * WIDE_FLANK)
    regions = [_flanked(members, build) for _, members in sites.groupby(starts_anew.cumsum())]
    provenance = {key: value for key, value in found.panel.provenance.items() if key != "evaluation"}
    return found.panel.replace(
        name=f"{found.panel.name}, wide",
        markers=found.inputs.markers(columns, regions),
        regions=[region for region, _ in regions],
        provenance=provenance,
        scorers=[],
    )


def _gains(found: Discovery, columns: np.ndarray) -> np.ndarray:
    """The cases' mean less the controls'; 0 where the controls are not low, or either class is mostly missing."""
    values, y = pd.DataFrame(found.inputs.matrix.take(columns)), found.inputs.cohort.y
    control, case = (values[y == side].mean().where(values[y == side].isna().mean() <= 0.5) for side in (0, 1))
    return (case - control).where(control < NOISIEST).fillna(0).to_numpy()


def _flanked(members: pd.DataFrame, build: str) -> tuple[Region, np.ndarray]:
    spans = {
        each: (chrom, max(start - WIDE_FLANK, 0), end + WIDE_FLANK)
        for each, (chrom, start, end) in spans_of(members).items()
    }
    chrom, start, end = spans[build]
    return Region(f"{chrom}:{start + 1}-{end}", spans, 1), members["column"].to_numpy()
