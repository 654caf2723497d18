"""V-plots: fragments by their length, and by their midpoint's distance from each tissue's open regions."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from methylmark.fragments.scan import Fragments
from methylmark.io.atomic import PathLike
from methylmark.io.bed import read_bed
from methylmark.io.packed_genome import PackedGenome
from methylmark.io.vplots import MIN_LENGTH, N_LENGTHS, N_POSITIONS, OPEN_REGIONS, REACH, VPLOTS, save_vplots
from methylmark.schema import InputError

MAX_TISSUES, MAX_SITES = 100, 2_000_000

_MAX_LOST = 0.5


class VPlots:
    """A tally for `extract`. Each tissue is counted at its sites, and at as many random ones for the ablation.

    `sites` is a BED file whose names are tissues, or a table of ``chrom``, ``position`` and ``tissue``. The counts
    go into a folder named after `out`, the ``.h5ad`` file.
    """

    name = VPLOTS

    def __init__(self, genome: PackedGenome, sites: PathLike | pd.DataFrame, out: PathLike) -> None:
        table = sites if isinstance(sites, pd.DataFrame) else _read_sites(sites)
        places = genome.place(table["chrom"], table["position"])
        if np.mean(places < 0) > _MAX_LOST:
            raise InputError("Most open regions lie off the reference. Give regions on the reads' own genome build.")
        self.sites, self.folder = table[places >= 0], Path(out).with_suffix(".vplots")
        channel, tissues = pd.factorize(self.sites["tissue"].to_numpy(dtype=object), sort=True)
        if len(tissues) > MAX_TISSUES or len(table) > MAX_SITES:
            raise InputError(
                f"The open regions hold {len(table):,} sites of {len(tissues):,} tissues, and the limits are "
                f"{MAX_SITES:,} and {MAX_TISSUES}. The fourth column must name each site's tissue."
            )
        places = places[places >= 0].astype(np.int64)
        named = places.tobytes() + channel.astype(np.int64).tobytes() + "\t".join(tissues).encode()
        self.key = hashlib.sha256(named).hexdigest()[:16]
        places = np.r_[places, _random_places(genome, len(channel))]
        order = np.argsort(places, kind="stable")
        self._places, self._channel = places[order], np.r_[channel, channel + len(tissues)][order]
        self._shape = (2, len(tissues), N_LENGTHS, N_POSITIONS)

    def new_counts(self) -> np.ndarray:
        return np.zeros(self._shape, np.uint32)

    def add(self, counts: np.ndarray, fragments: Fragments) -> None:
        shown = (fragments.length >= MIN_LENGTH) & (fragments.length < MIN_LENGTH + N_LENGTHS)
        middle, row = fragments.middle[shown], fragments.length[shown] - MIN_LENGTH
        site = self._places.searchsorted(middle - REACH, "right")
        last = self._places.searchsorted(middle + REACH, "right")
        while (near := site < last).any():  # a fragment counts at every site within reach
            middle, row, site, last = middle[near], row[near], site[near], last[near]
            column = (middle - self._places[site] + REACH) * N_POSITIONS // (2 * REACH)
            np.add.at(counts.reshape(-1), (self._channel[site] * N_LENGTHS + row) * N_POSITIONS + column, np.uint32(1))
            site = site + 1

    def store(self, data: AnnData, counts: Iterator[np.ndarray]) -> None:
        data.obs[VPLOTS] = [str(save_vplots(sample, self.folder)) for sample in counts]
        data.obs[OPEN_REGIONS] = self.key
        data.uns[OPEN_REGIONS] = self.sites.astype({"chrom": "category", "tissue": "category"}).reset_index(drop=True)


def _read_sites(path: PathLike) -> pd.DataFrame:
    regions = read_bed(path)
    middle, tissue = (regions["start"] + regions["end"]) // 2, regions["name"].replace("", "open")
    return pd.DataFrame({"chrom": regions["chrom"], "position": middle, "tissue": tissue})


def _random_places(genome: PackedGenome, n: int) -> np.ndarray:
    """Places with known sequence, the same for every run on this genome."""
    ends = np.cumsum(genome.lengths)
    drawn = np.random.default_rng(0).integers(0, ends[-1], 4 * n + 100)
    chrom = ends.searchsorted(drawn, "right")
    places = drawn - (ends - genome.lengths)[chrom] + genome.offsets[chrom]
    return places[np.argsort(genome.gaps.contains(places), kind="stable")[:n]]
