"""Reads in bins along the genome, as HMMcopy's ``readCounter`` counts them."""

import numpy as np

from methylmark.genome import chromosome_name
from methylmark.io.alignments import open_alignments
from methylmark.io.atomic import PathLike
from methylmark.io.bam_records import record_chunks
from methylmark.io.wig import Track
from methylmark.variants.pileup_kernel import CHROM, START, place_reads
from methylmark.variants.regions import Bins


def count_reads(path: PathLike, bin_size: int, *, min_mapq: int = 30, n_jobs: int | None = 1) -> Track:
    """Each autosomal bin's reads, paired or not, by where they start. The file need not be sorted."""
    with open_alignments(path, bases=False) as alignments:
        names = [chromosome_name(name) for name in alignments.references]
        bins = Bins(dict(zip(names, alignments.lengths, strict=True)), bin_size)
    first, sizes = (np.array([known.get(name, 0) for name in [*names, ""]]) for known in (bins.first, bins.counts))
    counts = np.zeros(len(bins))
    for data, offsets in record_chunks(path, bases=False, n_jobs=n_jobs):
        reads = place_reads(data, offsets, min_mapq, False)
        chrom, within = reads[:, CHROM], reads[:, START] // bin_size
        counts += np.bincount((first[chrom] + within)[within < sizes[chrom]], minlength=len(counts))
    return Track(bin_size, {chrom: counts[at : at + bins.counts[chrom]] for chrom, at in bins.first.items()})
