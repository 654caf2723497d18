"""Run each child step on the same input, and lay their outputs side by side for the next step to combine."""

import numpy as np

from methylmark.panel.steps import Batch, Step, run_steps


def run(step: Step, batch: Batch) -> Batch:
    outputs = [run_steps([child], batch) for child in step.children]
    details = {name: column for output in outputs for name, column in output.details.items()}
    return batch.with_values(np.column_stack([output.values for output in outputs]), **details)
