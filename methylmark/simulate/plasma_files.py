"""One simulated patient's fragments, as the files that pipelines write."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from methylmark.io import alignments as sam
from methylmark.io.atomic import write_text
from methylmark.simulate.bam import paired_reads, write_bam
from methylmark.simulate.plasma_genome import PlasmaGenome

_READ_LENGTH = 150
_DUPLICATES = 0.05
_A, _C, _G, _T = b"ACGT"


def write_bedgraph(path: Path, genome: PlasmaGenome, fragments: pd.DataFrame, calls: pd.DataFrame) -> None:
    """As MethylDackel writes it: a 0-based row for each strand's C."""
    header = f'track type="bedGraph" description="{path.stem} (simulated) CpG methylation levels"\n'
    rows = (
        f"{c}\t{at}\t{at + 1}\t{100 * m // (m + u)}\t{m}\t{u}\n" for c, at, m, u in _cytosines(genome, fragments, calls)
    )
    write_text(header + "".join(rows), path)


def write_coverage(path: Path, genome: PlasmaGenome, fragments: pd.DataFrame, calls: pd.DataFrame) -> None:
    """As Bismark writes it: a 1-based row for each strand's C."""
    rows = (
        f"{c}\t{at + 1}\t{at + 1}\t{100 * m / (m + u):g}\t{m}\t{u}\n"
        for c, at, m, u in _cytosines(genome, fragments, calls)
    )
    write_text("".join(rows), path)


def write_reads(path: Path, genome: PlasmaGenome, fragments: pd.DataFrame, calls: pd.DataFrame) -> None:
    """Sorted, indexed pairs with Bismark's tags. Mates overlap, and some pairs are repeated as flagged duplicates."""
    rng = np.random.default_rng(int(fragments["start"].sum()))
    bases, letters = _convert(genome, fragments, calls, rng)
    pairs = np.r_[np.arange(len(fragments)), np.flatnonzero(rng.random(len(fragments)) < _DUPLICATES)]
    start, end, bottom = (fragments[name].to_numpy()[pairs] for name in ("start", "end", "bottom"))
    reads = paired_reads(
        np.zeros(len(pairs), int), start, end, [genome.sequence], read_length=_READ_LENGTH, first_is_reverse=bottom
    )
    cycles = (reads.start - np.tile(start, 2))[:, None] + np.arange(_READ_LENGTH)
    rows = np.tile(pairs, 2)[:, None]
    chroms, positions = genome.locate(reads.start)
    is_bottom, is_second = np.tile(bottom, 2), reads.flag & sam.SECOND > 0
    tags = {
        "XM": letters[rows, cycles].view(f"S{_READ_LENGTH}")[:, 0],
        "XR": np.where(is_second, b"GA", b"CT"),
        "XG": np.where(is_bottom, b"GA", b"CT"),
    }
    reads = replace(
        reads,
        flag=reads.flag | sam.DUPLICATE * (reads.name >= len(fragments)),
        chrom=chroms.codes,
        start=positions,
        mate_start=genome.locate(reads.mate_start)[1],
        bases=bases[rows, cycles],
        tags=tags,
    )
    write_bam(path, _lengths(genome), reads)


def _cytosines(genome: PlasmaGenome, fragments: pd.DataFrame, calls: pd.DataFrame) -> zip:
    axis = genome.cpgs[calls["cpg"]] + fragments["bottom"].to_numpy()[calls["fragment"]]
    covered, row = np.unique(axis, return_inverse=True)
    methylated = np.bincount(row, calls["methylated"]).astype(int)
    chroms, positions = genome.locate(covered)
    return zip(chroms, positions.tolist(), methylated.tolist(), (np.bincount(row) - methylated).tolist(), strict=True)


def _convert(
    genome: PlasmaGenome, fragments: pd.DataFrame, calls: pd.DataFrame, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each fragment's bases after conversion, and Bismark's letter for each: fragments x bases, padded with zeros."""
    start, end, bottom, failure = (
        fragments[name].to_numpy()[:, None] for name in ("start", "end", "bottom", "failure")
    )
    axis = start + np.arange(2 * _READ_LENGTH)
    bases = genome.sequence[np.minimum(axis, len(genome.sequence) - 1)] * (axis < end)
    is_c, kept = bases == np.where(bottom, _G, _C), rng.random(bases.shape) < failure
    fragment = calls["fragment"].to_numpy()
    in_cpg = fragment, genome.cpgs[calls["cpg"]] + (bottom - start)[fragment, 0]
    kept[in_cpg] = calls["methylated"]
    letters = np.where(is_c, ord("h"), ord(".")) * (axis < end)
    letters[in_cpg] = ord("z")
    letters[is_c & kept] -= ord("a") - ord("A")
    return np.where(is_c & ~kept, np.where(bottom, _A, _T), bases).astype(np.uint8), letters.astype(np.uint8)


def _lengths(genome: PlasmaGenome) -> dict[str, int]:
    """The chromosomes' real lengths, by which a reader knows the build; longer where a made-up panel needs it."""
    real = sam.human_lengths(genome.build)
    needed = pd.Series(genome.origins + np.diff(genome.edges)).groupby(np.asarray(genome.chroms)).max()
    return {chrom: max(real.get(chrom, 0), int(needed[chrom])) for chrom in genome.chroms.categories}


Writer = Callable[[Path, PlasmaGenome, pd.DataFrame, pd.DataFrame], None]
WRITERS: dict[str, tuple[str, Writer]] = {
    "bedgraph": ("_CpG.bedGraph", write_bedgraph),
    "bismark": (".bismark.cov", write_coverage),
    "bam": (".bam", write_reads),
}
