"""The panels of a discovery for plasma: its own with plasma scorers, and a wide signature for shallow sequencing."""

from dataclasses import replace

import numpy as np
import pandas as pd

from methylmark import schema
from methylmark.models.plasma import with_plasma_scorers
from methylmark.panel.frozen import Panel
from methylmark.panel.parts import Region
from methylmark.panel.site_lists import spans_of
from methylmark.schema import InputError
from methylmark.workflows.discovery_result import Discovery

WIDE_FLANK = 300


def for_plasma(found: Discovery, background: pd.DataFrame, n_wide: int | None) -> Discovery:
    """The discovery with every panel able to score plasma, given the betas (samples x features) of a background."""
    return replace(
        found,
        panel=with_plasma_scorers(found.panel, background),
        single_panel=with_plasma_scorers(found.single_panel, background),
        region_results=[replace(r, panel=with_plasma_scorers(r.panel, background)) for r in found.region_results],
        extra_panels={"wide": wide_signature(found, n_wide)} if n_wide else {},
    )


def wide_signature(found: Discovery, n_probes: int) -> Panel:
    """The best-ranked probes, unpruned, each with every CpG within `WIDE_FLANK` bases.

    It is a site list: arrays say nothing of the flanks, so only control plasma can give them a background.
    """
    if found.feature_map is None:
        raise InputError("A wide signature needs the probes' positions: give --annotation.")
    build, features, top = found.feature_map.build, found.inputs.features, found.estimator.ranking_.top
    chrom, position = schema.chrom_key(build), schema.position_key(build)
    columns = top[features[position].to_numpy()[top] >= 0][:n_probes]
    if len(columns) < n_probes:
        schema.log.warning(f"The wide signature has {len(columns)} probes, since no more were ranked.")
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


def _flanked(members: pd.DataFrame, build: str) -> tuple[Region, np.ndarray]:
    spans = {
        each: (chrom, max(start - WIDE_FLANK, 0), end + WIDE_FLANK)
        for each, (chrom, start, end) in spans_of(members).items()
    }
    chrom, start, end = spans[build]
    return Region(f"{chrom}:{start + 1}-{end}", spans, 1), members["column"].to_numpy()
