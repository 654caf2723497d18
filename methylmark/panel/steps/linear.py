"""A weighted sum of columns. Parameters: ``weights``, ``intercept``, and ``link`` (identity, or logistic)."""

from scipy.special import expit

from methylmark.panel.steps import Batch, Step


def run(step: Step, batch: Batch) -> Batch:
    total = batch.values @ step.array("weights") + step.array("intercept")
    return batch.with_values(expit(total) if step.params.get("link") == "logistic" else total)
