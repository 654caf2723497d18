"""The folds' networks as one panel, which averages them and needs no torch."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from anndata import AnnData

from methylmark import schema
from methylmark.fragments.settings import GATES, SCAN
from methylmark.io.vplots import OPEN_REGIONS, tissues_of
from methylmark.panel.frozen import Panel
from methylmark.panel.parts import Marker
from methylmark.panel.steps import Step
from methylmark.variants.features import CALLING, SOURCE
from methylmark.workflows.networks.fitting import CrossFit
from methylmark.workflows.networks.inputs import DENSE, EPIGENOME, GENOME, Input
from methylmark.workflows.training import make_scorer

_WORDS = {
    CALLING: "variants that were filtered as its training samples' were",
    SOURCE: "variants from the same kind of file (reads, or VCF) as its training samples'",
    OPEN_REGIONS: "V-plots at its own open regions",
}


def average_step(inputs: dict[str, Input], fits: dict[str, CrossFit], *, report: bool = False) -> Step:
    """The mean over the networks of the mean over their folds. With `report`, each network's score is shown too."""
    networks = []
    for name, source in inputs.items():
        shown = {"column": f"{name}_score"} if report and len(inputs) > 1 else {}
        folds = Step("average", shown, [model.step_ for model in fits[name].models])
        if name == EPIGENOME:
            networks.append(Step("vplots", children=[folds]))
        else:
            networks.append(Step("chain", children=[*[Step("spectrum")] * source.from_counts, folds]))
    return Step("average", children=networks)


def origin_step(types: list[str], inputs: dict[str, Input], fits: dict[str, CrossFit], *, alone: bool) -> Step:
    """The step that names the tissue of origin."""
    return Step("origin", {"types": types, "alone": alone}, [average_step(inputs, fits)])


def freeze(data: AnnData, inputs: dict[str, Input], steps: Sequence[Step], threshold: float, **about: Any) -> Panel:
    """A panel with all that it takes to make these inputs from new reads. `about` has the other fields of `Panel`."""
    columns = [name for source in inputs.values() for name in source.columns]
    called, scanned = GENOME in inputs and CALLING in data.uns, EPIGENOME in inputs or DENSE in inputs
    unused = () if scanned else (SCAN, GATES)
    outline = AnnData(var=data.var, uns={key: value for key, value in data.uns.items() if key not in unused})
    scorer = make_scorer(outline, [_comparable(data.obs, called, EPIGENOME in inputs), *steps], threshold, columns)
    markers, settings = [Marker(name, modality="wgs") for name in columns], dict(scorer.settings)
    if called:
        settings[CALLING] = data.uns[CALLING]
    if EPIGENOME in inputs:
        settings[OPEN_REGIONS] = pd.DataFrame(data.uns[OPEN_REGIONS]).to_dict("list")
        markers += [Marker(f"vplot:{tissue}", modality="wgs") for tissue in tissues_of(data)]
    if called or EPIGENOME in inputs:
        own = {"kind": "reads", "reader": "networks", "settings": settings, "specimen": data.uns.get(schema.SPECIMEN)}
        scorer = msgspec.structs.replace(scorer, **own)
    return Panel(markers=markers, scorers=[scorer], **about)


def _comparable(obs: pd.DataFrame, called: bool, with_vplots: bool) -> Step:
    """Both inputs change with depth alone. Many variants can be a tumour's doing, so those have no upper limit."""
    checked = [CALLING, SOURCE] * called + [OPEN_REGIONS] * with_vplots
    same = {column: {"values": [str(obs[column].iloc[0])], "words": _WORDS[column]} for column in checked}
    ranges: dict[str, list[float | None]] = {}
    if called:
        ranges["raw_calls"] = [float(np.min(obs["raw_calls"])) / 2, None]
    if with_vplots:
        ranges["fragments"] = [float(np.min(obs["fragments"])) / 2, float(np.max(obs["fragments"])) * 2]
    return Step("comparable", {"same": same, "ranges": ranges})
