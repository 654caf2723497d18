"""Folding the two cytosines of a CpG onto its forward C."""

from dataclasses import replace

import numpy as np

from methylmark.io.sequencing.loci import find
from methylmark.io.sequencing.rows import Calls


def fold(calls: Calls, minus: np.ndarray, *, has_depth: bool) -> Calls:
    """Move the `minus` rows one base left, and sum the counts of the rows that then meet.

    Values without depth cannot be weighted, so there the forward strand stands for the CpG wherever it was read.
    """
    if not minus.any():
        return calls
    moved = replace(calls, keys=calls.keys - minus, placed=calls.placed | minus)
    first = np.flatnonzero(np.diff(moved.keys, prepend=-2))
    folded = replace(moved.take(first), placed=np.logical_or.reduceat(moved.placed, first))
    if not has_depth:
        return folded
    methylated, unmethylated = (np.add.reduceat(counts, first) for counts in (calls.methylated, calls.unmethylated))
    return replace(folded, methylated=methylated, unmethylated=unmethylated)


def fold_onto(calls: Calls, cpgs: np.ndarray, *, has_depth: bool) -> Calls:
    """Fold the rows of unknown strand that lie on known CpGs. Adjacency would not do: CGCG has three such pairs."""
    if calls.placed.all() or not len(cpgs):
        return calls
    placed = calls.placed | (find(calls.keys, cpgs) >= 0)
    return fold(replace(calls, placed=placed), ~placed & (find(calls.keys - 1, cpgs) >= 0), has_depth=has_depth)


def settle_origin(calls: Calls, cpgs: np.ndarray) -> Calls | None:
    """Rows one base wide are 0-based cytosines, as they were read, or 1-based CpGs. None if `cpgs` do not tell.

    On a known CpG both readings give the same counts, so only the other rows depend on the answer.
    """
    on_c, on_g = find(calls.keys, cpgs) >= 0, find(calls.keys - 1, cpgs) >= 0
    if (np.diff(calls.keys) == 1).any() or (on_c | on_g).all() or on_c.sum() > 0.1 * max(on_g.sum(), 0.5):
        return calls
    if on_g.sum() >= 3 and (calls.methylated + calls.unmethylated)[on_g].sum() >= 10:
        return replace(calls, keys=calls.keys - 1, placed=np.ones_like(calls.placed))
    return None
