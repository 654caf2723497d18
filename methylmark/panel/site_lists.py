"""Panels with sites but no model, made from probes or regions."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from methylmark import schema
from methylmark.genome import UNSTATED, build_name
from methylmark.io.annotation import read_annotation
from methylmark.io.atomic import PathLike
from methylmark.io.bed import read_bed
from methylmark.panel.frozen import Panel
from methylmark.panel.parts import Marker, Region
from methylmark.preprocess.features import Annotation
from methylmark.schema import InputError


def make_panel(
    probes: Iterable[str] = (),
    *,
    bed: PathLike | None = None,
    annotation: Annotation | None = None,
    genome: str | None = None,
    name: str = "custom",
) -> Panel:
    """Make a site list from probe ids, from the probes within the regions of a BED file, or both.

    A BED file needs an `annotation` to find its probes, and its `genome`. Fit a model on the list with `refit`.
    """
    if isinstance(annotation, str | os.PathLike):
        annotation = read_annotation(annotation, genome=genome)
    region_of = dict.fromkeys(probes, "")
    regions: list[Region] = []
    if bed is not None:
        if annotation is None:
            raise InputError("Finding the probes in a BED file needs their positions: give --annotation.")
        build = _build_of_bed(annotation, genome)
        chroms, positions = annotation[schema.chrom_key(build)], annotation[schema.position_key(build)]
        for chrom, start, end, label in read_bed(bed).itertuples(index=False):
            inside = annotation[(chroms == chrom) & positions.between(start, end - 1)]
            label = label if label and all(label != known.name for known in regions) else f"{chrom}:{start + 1}-{end}"
            regions.append(Region(label, spans_of(inside) | {build: (chrom, start, end)}))
            region_of |= dict.fromkeys(inside.index, label)
    if not region_of:
        raise InputError("The panel would be empty. Give probe ids, or a BED file whose regions hold probes.")
    features = pd.DataFrame(index=list(region_of)) if annotation is None else annotation.reindex(list(region_of))
    markers = describe_markers(features, region=list(region_of.values()))
    return Panel(name=name, markers=markers, regions=regions)


def describe_markers(features: pd.DataFrame, **fields: Sequence[Any]) -> list[Marker]:
    """A marker per row of a feature table, with its modality, gene and positions. `fields` add a value per row."""
    builds = schema.builds_in(features.columns)
    markers = []
    for i, (name, row) in enumerate(
        zip(features.index, features.to_dict("records") or [{}] * len(features), strict=True)
    ):
        positions = {
            build: (row[schema.chrom_key(build)], int(row[schema.position_key(build)]))
            for build in builds
            if row[schema.position_key(build)] >= 0
        }
        known = {key: row[key] for key in (schema.MODALITY, schema.GENE) if isinstance(row.get(key), str)}
        markers.append(Marker(str(name), positions=positions, **known, **{k: v[i] for k, v in fields.items()}))
    return markers


def spans_of(features: pd.DataFrame) -> dict[str, tuple[str, int, int]]:
    """On each build, the span from the first C to the last G, unless the build scatters the CpGs."""
    spans = {}
    for build in schema.builds_in(features.columns):
        placed = features[features[schema.position_key(build)] >= 0]
        chroms, positions = placed[schema.chrom_key(build)].unique(), placed[schema.position_key(build)]
        if len(chroms) == 1:
            spans[build] = (str(chroms[0]), int(positions.min()), int(positions.max()) + 2)
    return spans


def _build_of_bed(annotation: pd.DataFrame, genome: str | None) -> str:
    builds = schema.builds_in(annotation.columns)
    if genome is None and builds != [UNSTATED]:
        raise InputError("A BED file does not state its build: give --genome.")
    build = build_name(genome) if genome else UNSTATED
    if build not in builds:
        raise InputError(f"The annotation has no positions on {build}.")
    return build
