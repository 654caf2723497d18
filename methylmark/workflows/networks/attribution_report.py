"""The tables and figures of what the networks of one task rest on."""

from dataclasses import dataclass
from functools import partial

import pandas as pd

from methylmark import plot
from methylmark.plot.heatmap import MAX_CLUSTERED
from methylmark.report.blocks import Block, Figure, Table
from methylmark.workflows.networks.explaining import Explanation

_TOP_FEATURES = 10


@dataclass(frozen=True)
class Attributions:
    """Each network's explanation, and the reference regions if there are any."""

    networks: dict[str, Explanation]
    regions: pd.DataFrame | None = None

    def tables(self) -> dict[str, pd.DataFrame]:
        """``by_feature`` and ``by_region`` for the dense network, and ``by_length`` and ``by_distance`` for the CNN."""
        tables: dict[str, pd.DataFrame] = {}
        for found in self.networks.values():
            if found.images:
                tables |= {"by_length": found.by_length(), "by_distance": found.by_distance()}
            else:
                tables["by_feature"] = found.by_feature()
                tables |= {} if self.regions is None else {"by_region": found.by_region(self.regions)}
        return tables

    def blocks(self, of_what: str) -> list[Block]:
        """A report's view of them."""
        if not self.networks:
            return []
        tables = self.tables()
        blocks: list[Block] = [
            f"Integrated gradients: what each input adds to the log-odds of {of_what}, on the way from all zeros, in "
            "the held-out samples that the network got right."
        ]
        if "by_feature" in tables:
            means = tables["by_feature"]
            top = means.loc[means.abs().max(axis=1).nlargest(_TOP_FEATURES).index]
            blocks.append(Table(top, "The features with the largest mean attribution in any group."))
        if "by_region" in tables:
            blocks.append(_region_figure(tables["by_region"]))
        for name, found in self.networks.items():
            blocks += _vplot_figures(found, tables) if found.images else []
            values, labels = found.for_heatmap().head(MAX_CLUSTERED), found.groups
            draw = partial(plot.clustered_heatmap, values, labels, standardize=True)
            what = "mean attribution at each length and distance" if found.images else "attributions that vary most"
            blocks.append(Figure(draw, f"The {name} network: samples clustered by the {what}.", (8, 5)))
        return blocks


def _region_figure(table: pd.DataFrame) -> Figure:
    own = table.filter(like="own type").notna().any(axis=1)
    values = table[own if own.any() else ~own].drop(columns="group").melt().dropna()
    order = list(values["variable"].unique())
    draw = partial(plot.score_boxes, values["value"], values["variable"], order=order, ylabel="Mean attribution")
    return Figure(draw, "Variant density, in bins where tumours' mutation density is high or low.", (7.5, 3.8))


def _vplot_figures(found: Explanation, tables: dict[str, pd.DataFrame]) -> list[Block]:
    rows = tables["by_distance"]
    kinds = rows["own_tissue"].map({True: "own tissue's sites", False: "other tissues' sites"})
    if rows["own_tissue"].any():
        rows = rows[rows["group"].isin(rows["group"][rows["own_tissue"]])]
    else:  # no label is named as a tissue is
        kinds = rows["tissue"]
    curves = rows.assign(kind=kinds).pivot_table("attribution", "distance", "kind")
    height = 0.6 + 2 * min(-(-len(found.sizes) // 2), 4)
    images = partial(plot.vplot_images, found.sizes, value_name="Mean size of attribution")
    by_length = partial(plot.attribution_curves, tables["by_length"], xlabel="Fragment length")
    by_distance = partial(plot.attribution_curves, curves, xlabel="Distance from the site (bp)", smooth=True)
    return [
        Figure(images, "Where in the V-plots the attribution lies, over all tissues.", (8, height), whole=True),
        Figure(by_length, "The size of the attribution by fragment length, scaled from 0 to 1.", (5.4, 3.4)),
        Figure(by_distance, "The mean attribution by distance, smoothed over 72 bp.", (5.8, 3.4)),
    ]
