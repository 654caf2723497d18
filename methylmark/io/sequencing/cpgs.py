"""Which cytosines are the forward C of a CpG, by a genome sequence or by a file that names its strands."""

from pathlib import Path

import numpy as np

from methylmark.io.reading import Source
from methylmark.io.reference import open_reference
from methylmark.io.sequencing.layouts import detect
from methylmark.io.sequencing.loci import Contigs, sorted_union
from methylmark.io.sequencing.rows import read_rows
from methylmark.io.spans import Spans
from methylmark.io.two_bit import is_two_bit
from methylmark.schema import InputError

_WINDOW = 1 << 20
_C, _G = b"CG"


def forward_cs(reference: Path, keys: np.ndarray, contigs: Contigs, *, check: bool) -> np.ndarray:
    """The forward Cs of the CpGs on which the sorted `keys` lie. With `check`, most of them must lie on one."""
    source = Source(reference)
    if is_two_bit(reference) or "".join(source.lines[:1]).startswith(">"):
        cpgs = _from_sequence(reference, keys, contigs)
    else:
        cpgs = _from_report(source, keys, contigs)
    share = Spans.of(cpgs, cpgs + 2).contains(keys).mean() if len(keys) >= 20 else 1
    if check and share < 0.5:
        raise InputError(
            f"Only {share:.0%} of the positions read lie on a CpG of {reference}. "
            "Give the reference that the reads were aligned to, and files of CpGs alone."
        )
    return cpgs


def _from_sequence(path: Path, keys: np.ndarray, contigs: Contigs) -> np.ndarray:
    found = [keys[:0]]
    with open_reference(path) as reference:
        for group in np.split(keys, np.flatnonzero(np.diff(keys // _WINDOW)) + 1) if len(keys) else []:
            chroms, (first, last) = contigs.split(group[[0, -1]])
            bases = np.frombuffer(reference.fetch(chroms[0], int(first) - 1, int(last) + 2), np.uint8)
            starts = group[0] - 1 + np.flatnonzero((bases[:-1] == _C) & (bases[1:] == _G))
            found.append(starts[np.isin(starts, group) | np.isin(starts + 1, group)])
    return sorted_union([np.concatenate(found)])


def _from_report(source: Source, keys: np.ndarray, contigs: Contigs) -> np.ndarray:
    layout = detect(source)
    if layout is None or not (layout.merged or "strand" in layout.columns):
        raise InputError(f"{source} cannot place CpGs. Give a FASTA or 2bit genome, or a Bismark CpG report.")
    calls, minus = read_rows(source.path, layout, contigs, Spans.of(keys - 1, keys + 2))
    return sorted_union([(calls.keys - minus)[calls.placed]])
