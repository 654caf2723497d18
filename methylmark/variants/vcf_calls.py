"""Calls that another program made, and our own written for other programs."""

from collections.abc import Iterator, Mapping
from typing import IO

import numpy as np
import polars as pl

from methylmark.io.alignments import mismatch
from methylmark.io.atomic import PathLike
from methylmark.io.reference import Reference, open_reference
from methylmark.io.vcf import vcf_changes
from methylmark.schema import InputError
from methylmark.variants.calls import BASES, MAX_POSITION, Calls, base_codes, is_among
from methylmark.variants.regions import is_canonical
from methylmark.variants.rule import Rule

_MAX_WRONG_BASES = 0.05
_PIECE_BITS = 20  # the reference is read a megabase at a time


def vcf_calls(path: PathLike, reference: PathLike, rule: Rule) -> Iterator[list[Calls]]:
    """A VCF's calls on each chromosome, in the form that `pileup_calls` gives them."""
    blocks = list(vcf_changes(path, sample=True))
    if not sum(map(len, blocks)):
        raise InputError(f"{path} holds no single-base variant.")
    supported = (pl.col("depth") >= rule.min_depth) & (pl.col("alt_reads") >= rule.min_alt_reads)
    changes = pl.concat(blocks).filter(supported.fill_null(True)).sort("position", "alt", maintain_order=True)
    changes = changes.unique(["chrom", "position", "alt"], keep="first", maintain_order=True)
    wrong = total = 0
    with open_reference(reference) as genome:
        for chrom in filter(is_canonical, genome.lengths):
            own = changes.filter(pl.col("chrom") == chrom, pl.col("position") < MAX_POSITION)
            contexts = contexts_at(genome, chrom, own["position"].to_numpy())
            agrees = contexts[:, 1] == codes_of(own["ref"])
            wrong, total = wrong + int(np.count_nonzero(~agrees)), total + len(own)
            yield [_calls(chrom, own.filter(pl.Series(agrees)), contexts[agrees])]
    if len(changes) and not total:
        raise mismatch(path, "it has none of the variants' chromosomes")
    if wrong > _MAX_WRONG_BASES * total:
        raise mismatch(path, f"{wrong / total:.0%} of the REF bases differ from it")


def codes_of(bases: pl.Series) -> np.ndarray:
    """A column of single letters as indices into `BASES`."""
    return base_codes((bases.str.join("").item() or "").encode())


def contexts_at(genome: Reference, chrom: str, positions: np.ndarray) -> np.ndarray:
    """The three bases around each of some sorted positions."""
    contexts = [np.empty((0, 3), np.uint8)]
    for piece in filter(len, np.split(positions, np.flatnonzero(np.diff(positions >> _PIECE_BITS)) + 1)):
        letters = base_codes(genome.fetch(chrom, piece[0] - 1, piece[-1] + 2))
        contexts.append(letters[(piece - piece[0])[:, None] + np.arange(3)])
    return np.concatenate(contexts)


def _calls(chrom: str, changes: pl.DataFrame, contexts: np.ndarray) -> Calls:
    position = changes["position"].to_numpy()
    failed = {
        "caller": ~changes["passed"].to_numpy(),
        "all_reads": changes["all_reads"].to_numpy(),
        "multi_nucleotide": is_among(position - 1, position) | is_among(position + 1, position),
    }
    depth, alt_reads = (changes[name].fill_null(0).to_numpy() for name in ("depth", "alt_reads"))
    return Calls(chrom, position, contexts, codes_of(changes["alt"]), depth, alt_reads, failed)


def call_table(calls: Calls, verdicts: np.ndarray, names: list[str]) -> pl.DataFrame:
    """A row per call. `verdicts` index `names`."""
    letters = pl.Series(list(BASES))
    columns = {
        "position": calls.position,
        "ref": letters.gather(calls.context[:, 1]),
        "alt": letters.gather(calls.alt),
        "depth": calls.depth,
        "alt_reads": calls.alt_reads,
        "filter": pl.Series(names).gather(verdicts),
    }
    return pl.DataFrame(columns).select(pl.lit(calls.chrom).alias("chrom"), pl.all())


def write_header(file: IO[bytes], sample: str, lengths: Mapping[str, int], filters: Mapping[str, str]) -> None:
    """Start a VCF of one sample."""
    lines = [
        "##fileformat=VCFv4.2",
        "##source=methylmark",
        *(f'##FILTER=<ID={name},Description="{meaning}">' for name, meaning in filters.items()),
        '##FORMAT=<ID=DP,Number=1,Type=Integer,Description="Bases of enough quality">',
        '##FORMAT=<ID=AD,Number=R,Type=Integer,Description="Those without, and with, this allele">',
        *(f"##contig=<ID={name},length={length}>" for name, length in lengths.items() if is_canonical(name)),
        "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t" + "_".join(sample.split()),
    ]
    file.write("".join(f"{line}\n" for line in lines).encode())


def write_records(file: IO[bytes], table: pl.DataFrame) -> None:
    """Add the rows of a `call_table`."""
    depth, reads = pl.col("depth"), pl.col("alt_reads")
    counts = pl.when(depth > 0).then(pl.format("{}:{},{}", depth, depth - reads, reads)).otherwise(pl.lit(".:."))
    line = pl.format(
        "{}\t{}\t.\t{}\t{}\t.\t{}\t.\tDP:AD\t{}", "chrom", pl.col("position") + 1, "ref", "alt", "filter", counts
    )
    file.write(table.select(line).write_csv(include_header=False, quote_style="never").encode())
