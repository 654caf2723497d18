"""Run the child steps one after another, so that a whole model can be one child of a stack."""

from methylmark.panel.steps import Batch, Step, run_steps


def run(step: Step, batch: Batch) -> Batch:
    return run_steps(step.children, batch)
