"""`read`, for the kinds of input that have options of their own."""

from typing import Any

import pandas as pd
from anndata import AnnData

from methylmark.io.atomic import PathLike
from methylmark.io.dispatch import Paths, read, read_as
from methylmark.io.reading import Sites
from methylmark.io.samples import Samples


def read_bisulfite(
    paths: Paths, *, genome: str, panel: Sites | None = None, samples: Samples | None = None, **options: Any
) -> AnnData:
    """Read MethylDackel, Bismark, DRAGEN, methylKit or bedMethyl files, of one sample each.

    Parameters
    ----------
    genome
        The build that the reads were aligned to.
    panel
        Read only its sites and regions, through a tabix index where there is one. ``annotation`` does the same for
        an array's sites. A file that covers them on the other build is refused, unless ``check_build=False``.
    options
        Those of `read`: ``reference`` (a genome or a CpG report) folds the strands of files that name none,
        ``min_depth`` makes shallower betas missing, and ``coordinates`` settles rows that are one base wide.

    Returns
    -------
    AnnData
        Betas, missing where there are no reads, with the layers ``methylated`` and ``unmethylated``. A CpG is its
        forward C, under the panel's id or as ``chr1:10469`` (1-based).
    """
    return read_as("bisulfite", paths, genome=genome, panel=panel, samples=samples, **options)


def read_idat(
    paths: Paths, *, annotation: PathLike | None = None, normalization: str | None = None, **options: Any
) -> AnnData:
    """Read pairs of Illumina IDAT files, or their folders. Each sample is normalised by itself.

    Parameters
    ----------
    annotation
        An Illumina or SeSAMe manifest, or an array's name. By default, the array that the files are of.
    normalization
        ``swan`` (the default; its subset is drawn with ``random_state``), ``noob``, or ``raw`` (the default for 27k).

    Returns
    -------
    AnnData
        Betas, with the layer ``detection_p``.
    """
    return read(paths, annotation=annotation, normalization=normalization, **options)


def read_qpcr(
    paths: Paths, *, assay: PathLike | pd.DataFrame | None = None, qpcr_scaling: str = "standards", **options: Any
) -> AnnData:
    """Read MethyLight Ct values. Each file is a run, with its own standards.

    Parameters
    ----------
    assay
        A table of ``target`` and ``cpg``. Without it the result is each sample's mean Ct for each target.
    qpcr_scaling
        ``standards`` puts the 0% and 100% standards at 0 and 1; ``cohort`` is the paper's min-max over the samples.

    Returns
    -------
    AnnData
        Methylation from 0 to 1 for each CpG, with the layer ``methylation_index``, and ``uns['dilution_series']``.
    """
    return read_as("qpcr", paths, assay=assay, qpcr_scaling=qpcr_scaling, **options)
