"""From the options of `train` to a plan, and from a plan to its panel's provenance."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from methylmark.io.atomic import PathLike
from methylmark.panel.provenance import describe_origin, fingerprints
from methylmark.schema import InputError, listed
from methylmark.workflows.networks.findings import Plan
from methylmark.workflows.networks.fitting import Effort
from methylmark.workflows.networks.inputs import network_inputs
from methylmark.workflows.networks.references import read_density_regions


def make_plan(
    data: AnnData,
    *,
    networks: Sequence[str] = (),
    families: Sequence[str] = (),
    density_regions: PathLike | pd.DataFrame | None = None,
    baselines: bool = True,
    ablations: bool = True,
    preset: str | None = None,
    **effort: Any,
) -> Plan:
    """Check the settings that both trainers take, before any long work.

    Parameters
    ----------
    networks
        ``genome``, ``epigenome`` or both. By default, those that the data can feed.
    families
        ``variant_density`` or ``variant_type`` alone; any other family goes to a dense network in the genome's place.
    density_regions
        The result of `methylmark.variants.density_regions`, for the ablation and the attribution by region.
    preset, effort
        ``laptop`` or ``published``, and any fields of `Effort` to change in it.
    """
    if "folders" in effort:
        raise InputError(f"The networks take .h5ad files or tables, and {effort['folders'][0]} is a folder.")
    settings, inputs = Effort.of(preset, effort), network_inputs(data, listed(networks), families)
    regions = None if density_regions is None else read_density_regions(density_regions, inputs)
    return Plan(data, inputs, settings, regions, baselines, ablations)


def provenance(plan: Plan, method: str, patients: np.ndarray) -> dict[str, Any]:
    """Where a plan's panel came from."""
    return describe_origin(
        plan.data,
        method=f"{method}, by the {' and '.join(plan.inputs)} network{'s' * (len(plan.inputs) > 1)}",
        settings=plan.effort.describe(),
        random_state=plan.effort.random_state,
        selected_on=sorted({*fingerprints(plan.data.obs_names), *fingerprints(patients)}),
    )
