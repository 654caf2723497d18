"""The single pass over a file: each chunk of fragments is filtered once, and handed to every tally."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from methylmark.fragments.sources import ABSENT, MINOR, Source
from methylmark.io.alignments import build_of, mismatch
from methylmark.io.atomic import PathLike
from methylmark.io.packed_genome import PackedGenome
from methylmark.io.spans import Spans
from methylmark.schema import InputError

MOTIF_LENGTH, MAX_LENGTH = 4, 1000

# About 0.3% of hg19 lies past the ends of hg38's chromosomes, and the reverse. Nothing else shows a BED file's build.
_MOST_PAST_END, _FEW_PAST_END = 0.0005, 100

# Why fragments are dropped, in the order of the filters.
DROPPED = {
    "dropped_duplicate": "are marked as duplicates",
    "dropped_improper": "are not proper pairs",
    "dropped_low_mapq": "are below the mapping quality (--min-mapq)",
    "dropped_minor_contig": "are on mitochondria or unplaced contigs",
    "dropped_unknown_chromosome": "are on chromosomes that the reference lacks",
    "dropped_past_end": "run past a chromosome's end",
    "dropped_too_short": f"are shorter than a motif ({MOTIF_LENGTH} bases)",
    "dropped_too_long": f"are longer than {MAX_LENGTH:,} bases",
    "dropped_blacklist": "are in blacklisted regions",
}


@dataclass(frozen=True)
class Fragments:
    """A chunk of fragments that passed every filter. Positions are on the genome's axis."""

    chrom: np.ndarray  # indexes the genome's names
    start: np.ndarray
    end: np.ndarray

    @cached_property
    def length(self) -> np.ndarray:
        """Each fragment's length."""
        return self.end - self.start

    @cached_property
    def middle(self) -> np.ndarray:
        """Each fragment's midpoint, which decides the bin or window that it counts in."""
        return (self.start + self.end) >> 1


class Tally(Protocol):
    """Something to count. It keeps no state, since threads share it: each file has counts of its own."""

    name: str

    def new_counts(self) -> np.ndarray:
        """Zeros, for a new file."""

    def add(self, counts: np.ndarray, fragments: Fragments) -> None:
        """Count a chunk."""


class Scan(NamedTuple):
    """Each tally's counts by its name, and the numbers of reads, of ``fragments`` kept, and of those `DROPPED`."""

    counts: dict[str, np.ndarray]
    totals: Counter[str]


def scan_file(
    path: PathLike,
    genome: PackedGenome,
    tallies: Sequence[Tally],
    *,
    min_mapq: int = 30,
    blacklist: Spans | None = None,
    reference: PathLike | None = None,
    n_jobs: int | None = 1,
) -> Scan:
    """Read a BAM, CRAM or fragment BED file once, in any order and in bounded memory.

    Give the genome's file as `reference` to have a CRAM checked against it; a BAM's bases are always checked.
    """
    source = Source(path, genome, min_mapq, n_jobs)
    counts = {tally.name: tally.new_counts() for tally in tallies}
    with contextlib.closing(source.chunks(reference)) as chunks:
        for chunk in chunks:
            fragments = _filtered(*chunk, genome, blacklist, source.totals)
            for tally in tallies:
                tally.add(counts[tally.name], fragments)
    _require_fragments(path, source.totals, is_human=build_of(genome.sizes) is not None)
    return Scan(counts, source.totals)


def _filtered(
    chrom: np.ndarray,
    start: np.ndarray,
    end: np.ndarray,
    genome: PackedGenome,
    blacklist: Spans | None,
    totals: Counter[str],
) -> Fragments:
    index, length = np.maximum(chrom, 0), end - start
    offset = genome.offsets[index]
    placed = Fragments(chrom, start + offset, end + offset)
    faults = {
        "dropped_minor_contig": chrom == MINOR,
        "dropped_unknown_chromosome": chrom == ABSENT,
        "dropped_past_end": (start < 0) | (end > genome.lengths[index]),
        "dropped_too_short": length < MOTIF_LENGTH,
        "dropped_too_long": length > MAX_LENGTH,
    }
    if blacklist is not None and len(blacklist.edges):
        faults["dropped_blacklist"] = blacklist.contains(placed.middle)
    keep = np.ones(len(chrom), bool)
    for reason, fault in faults.items():
        totals[reason] += int(np.count_nonzero(fault & keep))
        keep &= ~fault
    totals["fragments"] += int(np.count_nonzero(keep))
    return placed if keep.all() else Fragments(chrom[keep], placed.start[keep], placed.end[keep])


def _require_fragments(path: PathLike, totals: Counter[str], *, is_human: bool) -> None:
    astray = totals["dropped_unknown_chromosome"] + totals["dropped_past_end"]
    if astray > totals["fragments"] + totals["dropped_blacklist"]:
        raise mismatch(path, f"most fragments ({astray:,}) lie on chromosomes that it lacks, or past their ends")
    past = totals["dropped_past_end"]
    if is_human and past > max(_MOST_PAST_END * totals["fragments"], _FEW_PAST_END):
        raise mismatch(path, f"{past:,} fragments lie past its chromosomes' ends, as those of another build do")
    if not totals["fragments"]:
        reason = max(DROPPED, key=lambda name: totals[name])
        cause = f"{totals[reason]:,} {DROPPED[reason]}" if totals[reason] else "it holds no mapped pairs"
        raise InputError(f"{path} has no usable fragments: {cause}.")
