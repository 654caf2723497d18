"""Turn the counts of the 96 trinucleotide types into the frequencies of all 150 variant types. No parameters."""

from methylmark.panel.steps import Batch, Step
from methylmark.variants.spectrum import type_frequencies


def run(step: Step, batch: Batch) -> Batch:
    return batch.with_values(type_frequencies(batch.values))
