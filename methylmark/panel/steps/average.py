"""The mean of the child steps' outputs. Parameters: ``column``, optional, under which to report a single score too."""

import numpy as np

from methylmark.panel.steps import Batch, Step, run_steps


def run(step: Step, batch: Batch) -> Batch:
    outputs = [run_steps([child], batch) for child in step.children]
    mean = np.mean([output.values for output in outputs], axis=0)
    details = {name: column for output in outputs for name, column in output.details.items()}
    if "column" in step.params:
        details[step.params["column"]] = mean.reshape(len(mean))
    return batch.with_values(mean, **details)
