"""Standardise columns. Parameters: ``center`` and ``scale``, one of each per column."""

from methylmark.panel.steps import Batch, Step


def run(step: Step, batch: Batch) -> Batch:
    return batch.with_values((batch.values - step.array("center")) / step.array("scale"))
