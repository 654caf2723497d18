"""The M-values of the scorer's columns, as the first step. Counts give ``log2((M + 1) / (U + 1))``. No parameters."""

from methylmark.panel.prediction import m_values_at
from methylmark.panel.steps import Batch, Step
from methylmark.stats.scales import beta_to_m


def run(step: Step, batch: Batch) -> Batch:
    if batch.data is None or batch.sources is None:
        return batch.with_values(beta_to_m(batch.values))
    return batch.with_values(m_values_at(batch.data, batch.sources))
