"""The paper's views of integrated gradients. Each sample is explained by the fold that was tested on it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from methylmark.io.vplots import DISTANCES, LENGTHS
from methylmark.models.attribution import integrated_gradients
from methylmark.workflows.networks.fitting import CrossFit
from methylmark.workflows.networks.inputs import Input
from methylmark.workflows.networks.tasks import Task

_HEATMAP_FEATURES = 200


@dataclass(frozen=True)
class Explanation:
    """What raised the log-odds of cancer, or of its own type, in each sample that a network got right."""

    groups: pd.Series  # each explained sample's: the controls' label, or its cancer's type
    folds: np.ndarray
    profiles: pd.DataFrame  # samples x features; of V-plots, the means at each length and then at each distance
    images: dict[str, np.ndarray] = field(default_factory=dict)  # by group: tissues x lengths x positions, the mean
    sizes: dict[str, np.ndarray] = field(default_factory=dict)  # by group: lengths x positions, the mean size
    tissues: list[str] = field(default_factory=list)

    def by_feature(self) -> pd.DataFrame:
        """Features x groups: the mean attribution."""
        return self.profiles.groupby(self.groups).mean().T.rename_axis(index="feature", columns=None)

    def by_region(self, regions: pd.DataFrame) -> pd.DataFrame:
        """Each sample's mean over the bins that are high, or low, in its own type, and over the other types' bins.

        `regions` has a ``feature``, ``cancer_type`` and ``density`` for each reference region.
        """
        tables, types = [], regions["cancer_type"].str.casefold()
        for group, profiles in self.profiles.groupby(self.groups):
            own = types == str(group).casefold()
            kinds = regions["density"] + np.where(own, ", own type", ", other types")
            kinds = kinds[own | ~regions["feature"].isin(regions["feature"][own])]
            means = {kind: profiles[bins.unique()].mean(axis=1) for kind, bins in regions["feature"].groupby(kinds)}
            rest = profiles.drop(columns=regions["feature"].unique()).filter(like="density:")
            tables.append(pd.DataFrame({"group": group, **means, "elsewhere": rest.mean(axis=1)}))
        table = pd.concat(tables).rename_axis("sample")
        return table[["group", *sorted(table.columns.difference(["group", "elsewhere"])), "elsewhere"]]

    def by_length(self) -> pd.DataFrame:
        """Fragment lengths x groups: the mean size of the attributions, scaled from 0 to 1."""
        table = pd.DataFrame({group: image.mean(axis=1) for group, image in self.sizes.items()}, LENGTHS)
        return ((table - table.min()) / (table.max() - table.min())).rename_axis("length")

    def by_distance(self) -> pd.DataFrame:
        """The mean attribution at each distance from each tissue's sites, and whether it is the group's own."""
        tables = [
            pd.DataFrame({"group": group, "tissue": tissue, "distance": DISTANCES, "attribution": plot.mean(axis=0)})
            for group, image in self.images.items()
            for tissue, plot in zip(self.tissues, image, strict=True)
        ]
        table = pd.concat(tables, ignore_index=True)
        return table.assign(own_tissue=table["group"].str.casefold() == table["tissue"].str.casefold())

    def for_heatmap(self) -> pd.DataFrame:
        """The features that vary most, less their fold's mean. Otherwise samples cluster by the network they met."""
        centred = self.profiles - self.profiles.groupby(self.folds).transform("mean")
        return centred if self.images else centred[centred.std().nlargest(_HEATMAP_FEATURES).index]


def explain(
    source: Input, task: Task, fit: CrossFit, groups: np.ndarray, *, target: np.ndarray, tissues: list[str], device: str
) -> Explanation | None:
    """Explain each sample's log-odds of its entry of `target`. Only sums of the images are kept, to bound memory."""
    profiles: dict[int, np.ndarray] = {}
    sums: dict[str, dict[str, np.ndarray]] = {kind: defaultdict(lambda: np.zeros(())) for kind in ("images", "sizes")}
    for row, values in _attributions(source, task, fit, target, device):
        profiles[row] = values
        if values.ndim > 1:
            profiles[row] = np.r_[values.mean(axis=(0, 2)), values.mean(axis=(0, 1))]
            for kind, image in (("images", values), ("sizes", np.abs(values).mean(axis=0))):
                sums[kind][groups[row]] = sums[kind][groups[row]] + image
    if not profiles:
        return None
    rows = sorted(profiles)
    labels = pd.Series(groups[rows], task.samples[rows], dtype=object)
    axes = [*(f"length {length}" for length in LENGTHS), *(f"distance {distance:g}" for distance in DISTANCES)]
    names = axes if source.features is None else source.features.index
    images, sizes = ({g: total / (labels == g).sum() for g, total in sorted(kept.items())} for kept in sums.values())
    fold_of = {row: fold for fold, (_, test) in enumerate(task.splits) for row in test}
    table = pd.DataFrame(np.array([profiles[row] for row in rows]), labels.index, names)
    return Explanation(labels, np.array([fold_of[row] for row in rows]), table, images, sizes, tissues)


def _attributions(
    source: Input, task: Task, fit: CrossFit, target: np.ndarray, device: str
) -> Iterator[tuple[int, np.ndarray]]:
    for (_, test), model, scores in zip(task.splits, *fit, strict=True):
        right = test[scores.test.argmax(axis=1) == task.y[test]]
        yield from zip(
            right, integrated_gradients(model.step_, source.X[right], target[right], device=device), strict=True
        )
