"""The one door for every input format."""

import contextlib
import importlib
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

from anndata import AnnData

from methylmark import schema
from methylmark.io.atomic import PathLike
from methylmark.io.detection import DETECTION, MAX_DETECTION_P
from methylmark.io.reading import Reading, Source
from methylmark.io.samples import join_samples
from methylmark.io.stacking import stack
from methylmark.io.workbooks import as_text_file
from methylmark.schema import InputError

Paths: TypeAlias = PathLike | Iterable[PathLike]

# The modules of `methylmark.io.formats`. The first that accepts a file reads it, so binary and strict formats lead.
FORMATS = (
    *("h5ad", "parquet", "idat", "bisulfite", "geo_series", "genomestudio", "magetab"),
    *("qpcr", "gdc", "sample_sheet", "count_table", "text_matrix"),
)
_READ_ELSEWHERE = {
    r"\.(bam|cram|sam)": "holds reads. Score it with `methylmark apply`, or extract its counts with MethylDackel",
    r"\.cel(\.gz)?": "is an Affymetrix CEL file. Summarise it with RMA (R's oligo package), and give the matrix",
    r"\.(rds|rda|rdata)": "is an R object. Export its matrix with write.csv",
    r"\.(fastq|fq)(\.gz)?": "holds raw reads. Align them, and extract their methylation with MethylDackel or Bismark",
    r"\.(tar|tgz|tar\.gz)": "is an archive. Unpack it, and give its folder",
}
_COMPANIONS = re.compile(r"(?i)(.*\.(tbi|csi|md5|parcel|log|xml|sdf|jpg|html|idf\.txt)|manifest\.txt|annotations\.txt|readme.*)")


def read(paths: Paths, **options: Any) -> AnnData:
    """Read files or folders of any supported format as one dataset of one modality.

    Parameters
    ----------
    samples, drop_unmatched
        A sample sheet (a path or a DataFrame) to join by id, and whether to leave out the samples that it lacks.
    modality, scale, orientation, coordinates, genome
        What the values are, where the files leave it open.
    specimen
        ``tissue`` or ``plasma``, to keep with the data.
    annotation
        An array's name or manifest. It adds positions to array data, and limits sequencing to the array's sites.
    max_detection_p
        Models take array values with a larger detection p-value as missing. By default 0.01.
    probe_map, replicates
        A table of probes and RefSeq ids, and a column of the sheet, to take means over.
    panel, reference, min_depth, check_build
        For sequencing: see `read_bisulfite`.
    normalization, random_state
        For IDATs: see `read_idat`.
    assay, qpcr_scaling
        For Ct values: see `read_qpcr`.

    Returns
    -------
    Samples x features, float32, with NaN for missing values and the kind, modality and scale in ``uns``.
    """
    return read_as(None, paths, **options)


def read_as(format_name: str | None, paths: Paths, **options: Any) -> AnnData:
    """`read`, for files known to be of one format."""
    reading = Reading.checked(options)
    given = [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    with contextlib.ExitStack() as scratch:
        groups: dict[str, list[Source]] = {}
        for path in _files(given):
            source = Source(scratch.enter_context(as_text_file(path)))
            name = format_name or _format(source)
            if name != "sample_sheet" or path in given:  # a sheet that only lies in a folder may describe anything
                groups.setdefault(name, []).append(source)
        if not groups:
            raise InputError(f"There are no files to read{f' in {given[0]}' if given else ''}.")
        if len(groups) > 1 and (sheets := groups.pop("sample_sheet", None)) and reading.samples is None:
            if len(sheets) > 1:
                raise InputError(f"{sheets[0]} and {sheets[1]} are both sample sheets. Name one with --samples.")
            reading = replace(reading, samples=sheets[0].path)
        parts = [_read_group(_module(name), sources, reading) for name, sources in groups.items()]
        data = _finish(stack(parts, [sources[0] for sources in groups.values()]), reading)
    data.uns[schema.SOURCES] = data.uns.get(schema.SOURCES) or [str(path) for path in given]
    return data


def format_of(path: PathLike) -> str:
    """Which of `FORMATS` a file is, from its name and first lines."""
    with as_text_file(path) as text_file:
        return _format(Source(text_file))


def read_apart(paths: Iterable[PathLike]) -> list[list[Path]]:
    """The files, with folders opened, in the smallest groups that can be read: IDATs in pairs, others alone."""
    groups: dict[str, list[Path]] = {}
    for path in _files([Path(path) for path in paths]):
        groups.setdefault(re.sub(r"(?i)_(grn|red)\.idat(\.gz)?$", "", str(path)), []).append(path)
    return list(groups.values())


def _files(paths: list[Path]) -> list[Path]:
    """Folders stand for their files; one with IDATs, for those alone."""
    files = []
    for path in paths:
        found = [path]
        if path.is_dir():
            found = [file for file in sorted(path.rglob("*")) if file.is_file() and not _COMPANIONS.fullmatch(file.name)]
            found = [file for file in found if not any(part.startswith(".") for part in file.relative_to(path).parts)]
            found = [file for file in found if Source(file).suffix == ".idat"] or found
        files += [file for file in found if file.suffix not in (".tbi", ".csi")]
    return files


def _format(source: Source) -> str:
    for pattern, advice in _READ_ELSEWHERE.items():
        if re.search(f"{pattern}$", source.path.name, re.IGNORECASE):
            raise InputError(f"{source} {advice}.")
    return next(name for name in FORMATS if _module(name).accepts(source))


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"methylmark.io.formats.{name}")


def _read_group(module: ModuleType, sources: list[Source], reading: Reading) -> AnnData:
    if hasattr(module, "read_together"):
        return _with_plain_ids(module.read_together(sources, reading), reading)
    return stack([_with_plain_ids(module.read(source, reading), reading) for source in sources], sources)


def _with_plain_ids(data: AnnData, reading: Reading) -> AnnData:
    from methylmark.io.averaging import with_plain_probe_ids

    if reading.max_detection_p is not None and DETECTION in data.layers:
        data.uns[MAX_DETECTION_P] = reading.max_detection_p
    return with_plain_probe_ids(data) if data.n_vars else data


def _finish(data: AnnData, reading: Reading) -> AnnData:
    from methylmark.io.averaging import average_probes, average_replicates

    data.uns.setdefault(schema.KIND, "array")
    if reading.specimen:
        data.uns[schema.SPECIMEN] = reading.specimen
    if reading.genome:
        data.uns[schema.GENOME] = reading.genome
    if reading.samples is not None:
        data = join_samples(data, reading.samples, drop_unmatched=reading.drop_unmatched)
    if reading.probe_map is not None and data.uns.get(schema.MODALITY) != "methylation":
        data = average_probes(data, reading.probe_map)
    if reading.replicates is not None:
        data = average_replicates(data, reading.replicates)
    if reading.annotation is not None and data.uns.get(schema.MODALITY) == "methylation":
        from methylmark.io.annotation import annotate, load_annotation

        data.var = annotate(data.var, load_annotation(reading.annotation, genome=reading.genome))
    return data
