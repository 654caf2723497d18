"""Which sequenced samples are unfit to learn a background from."""

import numpy as np
from anndata import AnnData

from methylmark import schema
from methylmark.io.read_calls import conversion_faults
from methylmark.io.unfit import unfit_reasons
from methylmark.panel.frozen import Panel
from methylmark.panel.plasma.builds import DECISIVE, build_evidence, other_build_reason
from methylmark.panel.plasma.layout import lay_out
from methylmark.panel.plasma.samples import BinMap, plasma_samples
from methylmark.schema import InputError


def unusable_reasons(panel: Panel, data: AnnData) -> np.ndarray:
    """For each sample: another build, failed conversion or no reads; or nothing."""
    samples = plasma_samples(data)
    genome = samples[0].genome
    if not (loci := lay_out(panel.markers, panel.regions, genome=genome)):
        raise InputError(f"Panel {panel.name!r} has no positions on {genome}, so it cannot meet sequencing.")
    bins, reasons = BinMap(loci, genome), []
    faults = conversion_faults(data.obs, data.uns[schema.KIND])
    for sample, given, fault in zip(samples, unfit_reasons(data), faults, strict=True):
        if given or fault:
            reasons.append(given or fault)
        elif (bins.find(sample.keys) < 0).all():
            reasons.append(f"no reads cover the panel on {genome}")
        else:  # so far few CpGs are known, and a shallow sample can miss them all by chance
            reasons.append(other_build_reason(genome) if build_evidence(sample, bins.cpgs) < -3 * DECISIVE else "")
    return np.array(reasons, dtype=object)
