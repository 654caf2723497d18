"""What a discovery found, as tables, panels and a report."""

import re
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from methylmark import plot, schema
from methylmark.evaluate.evaluation import Evaluation
from methylmark.evaluate.shuffling import PermutationTest
from methylmark.evaluate.splits import Split
from methylmark.models.stepwise import StepwiseForest
from methylmark.panel.frozen import Panel
from methylmark.regions import FeatureMap
from methylmark.report.blocks import Block, Figure, Table
from methylmark.report.page import Section
from methylmark.workflows.omics_cohort import OmicsCohort
from methylmark.workflows.study import Study

_REGIONS_DRAWN = 6


@dataclass(frozen=True)
class RegionResult:
    """One region as a panel of its own. Its evaluation is optimistic, since all the samples chose the region."""

    panel: Panel
    evaluation: Evaluation
    members: np.ndarray


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Discovery(Study):
    """The result of `discover`. `panel` is all the regions together or, without positions, the single features."""

    inputs: OmicsCohort
    feature_map: FeatureMap | None
    estimator: StepwiseForest  # fitted on all the samples
    splits: list[Split]
    single_panel: Panel
    single_evaluation: Evaluation
    region_results: list[RegionResult]
    selection_frequency: pd.DataFrame  # the share of outer folds that selected each feature, or had it in the panel
    select_once_curve: pd.DataFrame
    extra_panels: dict[str, Panel] = field(default_factory=dict)  # saved as panels/NAME.json
    permutation: PermutationTest | None = None
    extra_panels: dict[str, Panel] = field(default_factory=dict)  # by name, such as ``wide``

    @property
    def optimistic_auc(self) -> float:
        """The paper's figure: the best AUC over sizes, with the features ranked once on all the samples."""
        return float(self.select_once_curve["auc"].max())

    @property
    def curve(self) -> pd.DataFrame:
        """The mean AUC and its standard deviation at each panel size, with the features ranked anew in each split."""
        return size_curve(self.estimator.aucs_)

    @cached_property
    def differential(self) -> pd.DataFrame:
        """Every feature's moderated t test, on all the samples."""
        return self.estimator.ranking_.differential_table(self.inputs.features.index)

    @cached_property
    def ranking(self) -> pd.DataFrame:
        """The top features in order, with the feature that pruned each."""
        return self.estimator.ranking_.pruned_in_full(self.inputs.matrix).table(self.inputs.features.index)

    @property
    def regions(self) -> pd.DataFrame:
        """A row per region, with 0-based, half-open coordinates."""
        columns = ["region", "genome", "chrom", "start", "end", "direction", "n_cpgs", "optimistic_auc"]
        rows = []
        for found in self.region_results:
            region, build = found.panel.regions[0], self.feature_map.build if self.feature_map else ""
            direction = "gain" if region.direction > 0 else "loss"
            rows.append([region.name, build, *region.spans[build], direction, len(found.members), found.evaluation.auc])
        return pd.DataFrame(rows, columns=columns)

    def evaluations(self) -> dict[str, Evaluation]:
        if not self.region_results:
            return super().evaluations()
        return {"All regions (the panel)": self.evaluation, "Single features": self.single_evaluation}

    def summary(self) -> dict[str, Any]:
        return super().summary() | {
            "optimistic_auc": self.optimistic_auc,
            "single_features": self.single_evaluation.summary() | {"features": self.single_panel.features},
            "regions": self.regions.to_dict("records"),
            "n_significant": int(self.differential["significant"].sum()),
            "ranked_all": self.estimator.ranked_all_,
            "selection_frequency": self.selection_frequency["in_panel"]
            .reindex(self.panel.features)
            .fillna(0)
            .to_dict(),
            "settings": self.panel.provenance["settings"],
        }

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = super().tables() | {
            "differential.tsv": self.differential,
            "ranking.tsv": self.ranking,
            "auc_by_size.tsv": self.curve.join(self.select_once_curve.add_prefix("optimistic_")),
            "selection_frequency.tsv": self.selection_frequency,
        }
        if self.region_results:
            tables |= {"regions.tsv": self.regions, "regions.bed": self.regions[["chrom", "start", "end", "region"]]}
        return tables

    def panels(self) -> dict[str, Panel]:
        panels = super().panels() | {f"panels/{name}.json": panel for name, panel in self.extra_panels.items()}
        if self.region_results:
            panels["panels/single_features.json"] = self.single_panel
        for number, found in enumerate(self.region_results, start=1):
            panels[f"panels/region_{number}_{re.sub(r'[^A-Za-z0-9]+', '_', found.panel.name)[:60]}.json"] = found.panel
        return panels | {f"panels/{name}.json": panel for name, panel in self.extra_panels.items()}

    def sections(self) -> list[Section]:
        curves = {"Ranked within each split": self.curve, "Ranked once (optimistic)": self.select_once_curve}
        by_size = partial(plot.auc_by_size, curves, chosen=len(self.single_panel.markers))
        selection: list[Block] = [
            f"Ranking the features once on all the samples and then cross-validating, as the paper does, gives an "
            f"optimistic AUC of {self.optimistic_auc:.3f}. Report the nested {self.auc:.3f} instead.",
            Figure(by_size, "AUC against panel size, with one standard deviation over the splits.", (6.4, 3.9)),
        ]
        markers = self.panel.table().join(self.selection_frequency["in_panel"].rename("share_of_folds"), on="feature")
        caption = "Positions are 1-based. The last column says how often the outer folds' panels held the feature."
        return [
            Section("The panel", [Table(markers.fillna({"share_of_folds": 0}), caption)]),
            Section("Selection", selection),
            Section("Regions", self._region_blocks()),
        ]

    def _region_blocks(self) -> list[Block]:
        if self.feature_map is None:
            return []
        caption = "Coordinates as in BED. Each region's own AUC is optimistic, since all the samples chose the region."
        shown = self.region_results[:_REGIONS_DRAWN]
        return [Table(self.regions, caption), *(self._region_figure(found, self.feature_map) for found in shown)]

    def _region_figure(self, found: RegionResult, feature_map: FeatureMap) -> Figure:
        cohort, region = self.inputs.cohort, found.panel.regions[0]
        chrom, start, end = region.spans[feature_map.build]
        nearby = np.unique(np.concatenate([feature_map.near(member, 1000) for member in found.members]))
        positions = self.inputs.features[schema.position_key(feature_map.build)].to_numpy()[nearby]
        betas = pd.DataFrame(self.inputs.matrix.take(nearby), columns=positions)
        names, span = (cohort.control, cohort.case), (start, end)
        draw = partial(plot.region_profile, betas, cohort.y, names=names, chrom=chrom, span=span, title=region.name)
        return Figure(draw, "Median and interquartile range. The region is shaded.", (5.2, 2.9))


def size_curve(aucs: np.ndarray) -> pd.DataFrame:
    """The mean and standard deviation of AUCs (splits x sizes), indexed by panel size."""
    sizes = pd.RangeIndex(1, aucs.shape[1] + 1, name="size")
    return pd.DataFrame({"auc": aucs.mean(axis=0), "sd": aucs.std(axis=0)}, index=sizes)
