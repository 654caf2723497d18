"""The single-base changes in a VCF file, a block at a time, so that a whole database can be read."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from methylmark.genome import chromosome_name
from methylmark.io.atomic import PathLike
from methylmark.io.text import MAX_LINE_BYTES, open_bytes, read_ahead
from methylmark.schema import InputError

_BLOCK_BYTES = 1 << 22
_IS_PLAIN = pl.all_horizontal(pl.any_horizontal(pl.col(side) == base for base in "ACGT") for side in ("ref", "alt"))
_FIELDS = {"chrom": 0, "position": 1, "ref": 3, "alt": 4, "filter": 6, "info": 7, "format": 8, "sample": 9}
# dbSNP names the human chromosomes by RefSeq accession.
_REFSEQ = {f"NC_{number:06d}": f"chr{name}" for number, name in enumerate([*range(1, 23), "X", "Y"], start=1)}


def is_vcf(path: PathLike) -> bool:
    """Whether a file is named as a VCF is."""
    return ".vcf" in [suffix.lower() for suffix in Path(path).suffixes[-2:]]


def vcf_changes(path: PathLike, *, sample: bool = False) -> Iterator[pl.DataFrame]:
    """Blocks with ``chrom``, the 0-based ``position``, ``ref`` and ``alt``: a row per changed base of each allele.

    Insertions and deletions are left out. With `sample`, the file must be one sample's, alleles that the sample lacks
    are left out too, and there are also ``passed``, ``depth`` and ``alt_reads`` (null if unstated) and ``all_reads``.
    """
    with open_bytes(path) as stream:
        width = _header_width(stream, path)
        if sample and width > _FIELDS["sample"] + 1:
            raise InputError(f"{path} holds {width - 9} samples. Give a file for each: `bcftools view -s NAME`.")
        names = [name for name, column in _FIELDS.items() if column < width][: None if sample else 4]
        for block in read_ahead(iter(lambda: stream.read(_BLOCK_BYTES) + stream.readline(MAX_LINE_BYTES), b"")):
            if not block.endswith(b"\n") and block.rpartition(b"\n")[2].count(b"\t") < width - 1:
                raise InputError(f"{path} is cut off: its last line is incomplete. Copy or download it again.")
            try:
                yield _changes(_records(block, names, width), sample)
            except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
                raise InputError(f"{path} has a line that is not VCF ({str(error).splitlines()[0]}).") from error


def _header_width(stream: BinaryIO, path: PathLike) -> int:
    while line := stream.readline(MAX_LINE_BYTES):
        text = line.removeprefix(b"\xef\xbb\xbf").strip()
        if text.upper().startswith(b"#CHROM\t") and text.count(b"\t") >= 4:
            return text.count(b"\t") + 1
        if text and not text.startswith(b"#"):
            break
    raise InputError(f"{path} is not a text VCF: it has no tab-separated #CHROM line before its records.")


def _records(block: bytes, names: list[str], width: int) -> pl.DataFrame:
    types = {f"column_{i + 1}": pl.UInt32 if i == _FIELDS["position"] else pl.String for i in range(width)}
    table = pl.read_csv(
        block.lstrip(b"\r\n"),
        has_header=False,
        separator="\t",
        quote_char=None,
        schema=types,
        columns=[_FIELDS[name] for name in names],
        raise_if_empty=False,
    )
    table = table.select(pl.col(f"column_{_FIELDS[name] + 1}").alias(name) for name in names)
    if table["position"].has_nulls() or table["chrom"].has_nulls():
        table = table.filter(pl.col("chrom").str.strip_chars() != "")
        if table["position"].has_nulls():
            raise pl.exceptions.ComputeError("it has no position")
    runs = table["chrom"].rle().struct.unnest()
    spellings = {name: _REFSEQ.get(name.split(".")[0]) or chromosome_name(name) for name in runs["value"].unique()}
    chroms = pl.Series([spellings[name] for name in runs["value"]], dtype=pl.Categorical)
    chrom = chroms.gather(np.repeat(np.arange(len(runs), dtype=np.uint32), runs["len"].to_numpy()))
    return table.with_columns(pl.col("position").cast(pl.Int64) - 1, chrom=chrom)


def _changes(records: pl.DataFrame, sample: bool) -> pl.DataFrame:
    """Nearly every record is one base for another, in capitals. Only the others need to be taken apart."""
    ref, alt, offset = pl.col("ref"), pl.col("alt"), pl.col("offset")
    plain = records.select(_IS_PLAIN.fill_null(False)).to_series()
    others = records.filter(~plain).lazy().drop_nulls("alt").with_columns(pl.col("ref", "alt").str.to_uppercase())
    others = others.with_columns(alt.str.split(",")).with_columns(allele=pl.int_ranges(1, alt.list.len() + 1))
    others = others.explode("alt", "allele").filter(ref.str.len_bytes() == alt.str.len_bytes())
    others = others.with_columns(offset=pl.int_ranges(0, ref.str.len_bytes())).explode("offset")
    others = others.with_columns(pl.col("position") + offset, pl.col("ref", "alt").str.slice(offset, 1))
    others = others.filter(_IS_PLAIN, pl.col("position") >= offset).drop("offset")
    bases = pl.concat([records.filter(plain).lazy().with_columns(allele=pl.lit(1, pl.Int64)), others])
    bases, kept = bases.filter(ref != alt, pl.col("position") >= 0), ["chrom"]
    if sample:
        absent = (pl.lit(None, pl.String).alias(name) for name in _FIELDS if name not in records.columns)
        bases, kept = _with_support(bases.with_columns(absent)), ["chrom", "passed", "depth", "alt_reads", "all_reads"]
    return bases.select(*kept, "position", "ref", "alt").collect()


def _with_support(alleles: pl.LazyFrame) -> pl.LazyFrame:
    """AD lists a count for each allele, except in VarScan's files, where RD has the reference's.

    LoFreq, and bcftools by default, give only INFO's DP4: the reference's reads on each strand, then all the others'.
    """

    def field(key: str) -> pl.Expr:
        place = pl.col("format").str.extract(rf"^(.*?)\b{key}\b").str.count_matches(":", literal=True)
        return pl.col("sample").str.split(":").list.get(place, null_on_oob=True)

    listed = pl.concat_str(field("RD"), field("AD"), separator=",", ignore_nulls=True).str.split(",")
    dp4 = pl.col("info").str.extract(r"(?:^|;)DP4=([\d,]+)").str.split(",").cast(pl.List(pl.Int64), strict=False)
    by_strand = pl.when(dp4.list.len() == 4).then(
        pl.concat_list(dp4.list.head(2).list.sum(), dp4.list.tail(2).list.sum())
    )
    counts, allele, reads = pl.col("counts"), pl.col("allele"), pl.col("alt_reads")
    alleles = alleles.with_columns(
        counts=pl.when(listed.list.len() > 1).then(listed.cast(pl.List(pl.Int64), strict=False)).otherwise(by_strand),
        genotype=field("GT").str.extract_all(r"\d+").cast(pl.List(pl.Int64), strict=False),
    ).with_columns(alt_reads=counts.list.get(allele, null_on_oob=True))
    genotype = pl.col("genotype")
    carried = pl.when(genotype.list.len() > 0).then(genotype.list.contains(allele))
    return alleles.filter(pl.coalesce(reads > 0, carried, True)).with_columns(
        passed=pl.col("filter").str.to_uppercase().is_in(["PASS", "."]).fill_null(True),
        depth=pl.when(reads.is_not_null()).then(counts.list.sum()),
        all_reads=pl.coalesce(reads == counts.list.sum(), genotype.list.min() == genotype.list.max(), False),
    )
