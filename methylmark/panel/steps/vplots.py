"""Run the child steps on each sample's V-plots, a few samples at a time. No parameters."""

import numpy as np

from methylmark.io.vplots import VPlotStack
from methylmark.panel.steps import Batch, Step, run_steps


def run(step: Step, batch: Batch) -> Batch:
    assert batch.data is not None
    outputs = [run_steps(step.children, Batch(images)) for images in VPlotStack.of(batch.data).batches()]
    details = {name: np.concatenate([output.details[name] for output in outputs]) for name in outputs[0].details}
    return batch.with_values(np.concatenate([output.values for output in outputs]), **details)
