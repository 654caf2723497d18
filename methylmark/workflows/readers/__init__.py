"""How `apply` turns files into the data that a scorer takes. Each `Scorer.reader` is a module here, with:

- ``accepts(path) -> bool``: whether the file looks like its kind of input, without reading it all;
- ``read(path, panel, options) -> AnnData``: the file's samples, with their kind in ``uns``;
- optionally ``is_companion(path, paths) -> bool``: whether reading another of `paths` takes this one in too.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from methylmark.io.atomic import PathLike
from methylmark.io.samples import Samples


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """What users can say about their files. Each reader takes what it needs."""

    samples: Samples | None = None
    genome: str | None = None
    specimen: str | None = None
    modality: str | None = None
    scale: str | None = None
    assay: PathLike | None = None  # qPCR targets and their CpGs
    reference: PathLike | None = None  # the genome's sequence, for reads
    known_sites: Sequence[PathLike] = ()  # germline and artefact sites, for variants
    coordinates: str | None = None  # 0-based or 1-based, for count files that could be either
    orientation: str | None = None
    as_of: str | None = None  # the date on which health records are scored
    n_jobs: int | None = -1  # this file's share of the cores
