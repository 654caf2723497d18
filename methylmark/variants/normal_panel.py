"""A panel of normals: the alleles that healthy samples share."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from methylmark.io.atomic import PathLike
from methylmark.io.batch import sample_paths
from methylmark.io.reference import open_reference
from methylmark.io.scratch import scratch_folder
from methylmark.parallel import progress
from methylmark.schema import InputError
from methylmark.variants.known_sites import KnownSites, file_mark
from methylmark.variants.rule import Rule
from methylmark.variants.sample import raw_calls

MAX_MIN_SAMPLES = 254  # samples are counted in a byte


def build_normal_panel(
    files: Iterable[PathLike], reference: PathLike, *, min_samples: int = 2, n_jobs: int | None = -1, **rule: Any
) -> KnownSites:
    """The alleles that are called, before any filter, in `min_samples` or more of some healthy samples.

    The files are BAM, CRAM or VCF, and the other keywords are the fields of `Rule`. Calls wait on disk and are counted
    a chromosome at a time, so memory does not grow with the number of samples.
    """
    files = list(sample_paths(files).values())
    if not 1 <= min_samples <= min(len(files), MAX_MIN_SAMPLES):
        raise InputError(f"--min-samples must be from 1 to {min(len(files), MAX_MIN_SAMPLES)} for these files.")
    marks = [file_mark(path) for path in files]
    if len(set(marks)) < len(marks):
        raise InputError("A sample is given twice, which would put all its variants in the panel. Give each once.")
    with open_reference(reference) as genome:
        lengths = genome.lengths
    alleles, marginal = {}, {}
    with scratch_folder() as folder:
        pieces = defaultdict(list)
        for path in progress(files, "Healthy samples"):
            for (calls,) in raw_calls(path, reference, Rule.of(rule), n_jobs=n_jobs):
                with Path(folder, calls.chrom).open("ab") as file:
                    file.write(calls.keys.data)
                pieces[calls.chrom].append(len(calls.alt))
        for chrom, sizes in pieces.items():
            samples = np.zeros(4 * lengths[chrom], dtype=np.uint8)
            with Path(folder, chrom).open("rb") as file:
                for keys in (np.frombuffer(file.read(4 * size), np.uint32) for size in sizes):
                    samples[keys] = np.minimum(samples[keys], min_samples) + 1
            alleles[chrom] = _at_least(samples, min_samples)
            marginal[chrom] = alleles[chrom][samples[alleles[chrom]] == min_samples]
    return KnownSites(alleles, marginal, frozenset(marks))


def _at_least(counts: np.ndarray, least: int) -> np.ndarray:
    step = 1 << 24
    found = [np.flatnonzero(counts[at : at + step] >= least) + at for at in range(0, len(counts), step)]
    return np.concatenate(found).astype(np.uint32)
