"""Nucleosome footprints: an active gene has few nucleosomes at its start, so little of that DNA survives in plasma."""

import numpy as np
import pandas as pd

from methylmark import schema
from methylmark.fragments.scan import Fragments
from methylmark.io.packed_genome import PackedGenome

CENTRAL, FLANK = 250, 2500  # bases: around the transcription start site, and on each side of that


class Footprints:
    """Each gene's peripheral minus central FPKM. It is missing where the promoter has no fragment at all."""

    name = "footprint"

    def __init__(self, genome: PackedGenome, genes: pd.DataFrame) -> None:
        """`genes` has ``gene``, ``chrom`` and the 0-based ``tss``."""
        sites = genome.place(genes["chrom"], genes["tss"])
        kept = (sites >= 0) & (genes["chrom"] != "chrY").to_numpy()
        genes, half = genes[kept], CENTRAL // 2
        bounds = sites[kept, None] + np.array([-half - FLANK, -half, half, half + FLANK])
        self._edges = np.unique(bounds)
        self._bounds = self._edges.searchsorted(bounds)
        columns = {"chrom": genes["chrom"], "start": genes["tss"], "end": genes["tss"] + 1, schema.GENE: genes["gene"]}
        self.var = pd.DataFrame(columns).assign(family=self.name).set_axis([f"footprint:{g}" for g in genes["gene"]])

    def new_counts(self) -> np.ndarray:
        """A count between each two edges of any window, since neighbouring genes' windows overlap."""
        return np.zeros(len(self._edges) + 1, np.int64)

    def add(self, counts: np.ndarray, fragments: Fragments) -> None:
        np.add.at(counts, self._edges.searchsorted(fragments.middle, "right"), 1)

    def values(self, counts: np.ndarray, n_fragments: int) -> np.ndarray:
        left, central, right = np.diff(np.cumsum(counts)[self._bounds]).T
        difference = ((left + right) / (2 * FLANK) - central / CENTRAL) * 1e9 / n_fragments
        return np.where(left + central + right > 0, difference, np.nan)
