"""Sample ids for formats that keep one sample in each file."""

import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from methylmark.io.samples import Samples, read_samples
from methylmark.io.sheets import FILE_COLUMN
from methylmark.schema import InputError, some_of

# The first of these words in a file's name starts what pipelines added to the sample's name.
_PIPELINE_SUFFIX = re.compile(
    r"(?i)(?<=.)[._]((R?1_)?val_1|(name_)?sorted|dedup(licated)?|markdups?|trimmed|fastq|fq|bismark|bwameth|cx_report"
    r"|(my)?cpg|methylkit|methylation_array|sesame|level3betas|pileup|zero|cov|bed(graph|methyl)?|bam|cram|sam|parquet|txt|[tc]sv|b?gz"
    r"|wig|vcf|(narrow|broad|gapped)peak|(grn|red)\.idat)([._].*)?$"
)


def bare_name(path: Path) -> str:
    """A file's name less its pipeline suffixes: ``P1_sorted_CpG.bedGraph.gz`` gives ``P1``."""
    return _PIPELINE_SUFFIX.sub("", path.name)


def ids_of_files(paths: Sequence[Path], samples: Samples | None) -> list[str]:
    """Each file's sample: by the sheet's file column, else the sheet id that starts its name, else its bare name."""
    ids = [bare_name(path) for path in paths]
    if samples is not None:
        sheet = read_samples(samples, ids=ids, by_file=True)
        listed = [
            (PureWindowsPath(str(cell).casefold()).parts, str(sample))  # Windows paths split at either slash
            for column in sheet.columns
            if FILE_COLUMN.search(str(column))
            for sample, cells in sheet[column].dropna().items()
            for cell in str(cells).split("; ")
        ]
        by_name: dict[str, list[tuple[tuple[str, ...], str]]] = {}
        for parts, sample in listed:
            by_name.setdefault("".join(parts[-1:]), []).append((parts, sample))
        known = {str(sample).casefold(): str(sample) for sample in sheet.index}
        ids = [_listed_id(path, by_name) or _leading_id(name, known) for path, name in zip(paths, ids, strict=True)]
    _require_no_collision(paths, ids)
    return ids


def _listed_id(path: Path, by_name: dict[str, list[tuple[tuple[str, ...], str]]]) -> str | None:
    bare = bare_name(path).casefold()
    spellings = (path.name.casefold(), path.name.casefold().removesuffix(".gz"), bare, re.sub(r"^gsm\d+_", "", bare))
    rows = next((by_name[name] for name in spellings if name in by_name), [])
    if len({sample for _, sample in rows}) > 1:  # one name in several folders
        folders = tuple(part.casefold() for part in path.resolve().parent.parts)
        rows = [(parts, sample) for parts, sample in rows if parts[-2:-1] in ((), folders[-1:])]
    samples = {sample for _, sample in rows}
    if len(samples) > 1:
        raise InputError(f"The sample sheet gives {path.name} to several samples: {some_of(sorted(samples))}.")
    return samples.pop() if samples else None


def _leading_id(name: str, known: dict[str, str]) -> str:
    """The longest id that starts `name`. What follows must be a word: ``P1_2`` may be another sample than ``P1``."""
    ends = [len(name), *reversed([found.start() for found in re.finditer(r"[._](?=[A-Za-z]{2}|\d{9})", name)])]
    return next((known[name[:end].casefold()] for end in ends if name[:end].casefold() in known), name)


def _require_no_collision(paths: Sequence[Path], ids: list[str]) -> None:
    first: dict[str, Path] = {}
    for path, sample in zip(paths, ids, strict=True):
        if sample in first:
            raise InputError(
                f"{first[sample]} and {path} both give the sample id {sample!r}. Pass one file for each sample, "
                "or name the samples in a sheet with the columns sample and file (--samples)."
            )
        first[sample] = path
