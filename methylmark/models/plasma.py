"""Giving a tissue panel its plasma scorers."""

import pandas as pd

from methylmark.panel.frozen import Panel
from methylmark.panel.plasma.layout import lay_out
from methylmark.panel.plasma.model import PlasmaModel
from methylmark.panel.plasma.scorers import uncalibrated_scorers

TUMOR_SD = 0.5  # tumours differ widely about a discovered marker's mean


def with_plasma_scorers(panel: Panel, background: pd.DataFrame) -> Panel:
    """The panel with uncalibrated scorers of plasma, from the betas (samples x features) of blood or plasma.

    Markers that the background lacks are not used. Plasma scorers that the panel has already are kept.
    """
    probes = [marker.id for marker in panel.markers if marker.modality == "methylation" and marker.id in background]
    means = {probe: round(float(mean), 5) for probe, mean in background[probes].mean().dropna().items()}
    if not means:
        return panel
    loci = lay_out(panel.markers, panel.regions, background=means)
    plasma = uncalibrated_scorers(PlasmaModel(loci, TUMOR_SD) if loci else None, panel.markers, means)
    had = {scorer.kind for scorer in panel.scorers if scorer.specimen == "plasma" and scorer.calibrated is not None}
    return panel.replace(scorers=[*panel.scorers, *(scorer for scorer in plasma if scorer.kind not in had)])
