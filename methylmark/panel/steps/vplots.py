"""Run the child steps on each sample's V-plots, a few samples at a time. Parameters: ``sites``, their sites' digest."""

import numpy as np

from methylmark.io.vplots import VPlotStack, sites_digest
from methylmark.panel.steps import Batch, Step, run_steps
from methylmark.schema import InputError


def run(step: Step, batch: Batch) -> Batch:
    if batch.data is None or sites_digest(batch.data) != step.params["sites"]:
        raise InputError("This panel needs V-plots at its own open regions. Give it the reads, and it will make them.")
    outputs = [run_steps(step.children, Batch(images)) for images in VPlotStack.of(batch.data).batches()]
    details = {name: np.concatenate([output.details[name] for output in outputs]) for name in outputs[0].details}
    return batch.with_values(np.concatenate([output.values for output in outputs]), **details)
