"""The 150 variant types: 6 substitutions, 48 with one neighbouring base, and 96 with both."""

import numpy as np

from methylmark.variants.calls import BASES, UNKNOWN

SUBSTITUTIONS = ("C>A", "C>G", "C>T", "T>A", "T>C", "T>G")
TRINUCLEOTIDES = [f"{before}[{change}]{after}" for change in SUBSTITUTIONS for before in BASES for after in BASES]
VARIANT_TYPES = [
    *SUBSTITUTIONS,
    *(f"{before}[{change}]" for change in SUBSTITUTIONS for before in BASES),
    *(f"[{change}]{after}" for change in SUBSTITUTIONS for after in BASES),
    *TRINUCLEOTIDES,
]

_CHANGE = np.zeros((4, 4), dtype=int)
for _number, _change in enumerate(SUBSTITUTIONS):
    _CHANGE[BASES.index(_change[0]), BASES.index(_change[2])] = _number


def trinucleotide_counts(contexts: np.ndarray, alt: np.ndarray) -> np.ndarray:
    """How many variants have each of `TRINUCLEOTIDES`, read on the strand that has the pyrimidine."""
    known = (contexts != UNKNOWN).all(axis=1)
    contexts, alt = contexts[known].astype(int), alt[known].astype(int)
    purine = contexts[:, 1] % 2 == 0
    before, ref, after = np.where(purine[:, None], 3 - contexts[:, ::-1], contexts).T
    return np.bincount(_CHANGE[ref, np.where(purine, 3 - alt, alt)] * 16 + before * 4 + after, minlength=96)


def type_frequencies(trinucleotides: np.ndarray) -> np.ndarray:
    """Each of `VARIANT_TYPES` as a share of the sample's variants, from counts (samples x `TRINUCLEOTIDES`)."""
    counts = np.asarray(trinucleotides, dtype=float).reshape(-1, 6, 4, 4)
    levels = [counts.sum(axis=(2, 3)), counts.sum(axis=3), counts.sum(axis=2), counts]
    totals = np.maximum(counts.sum(axis=(1, 2, 3)), 1)
    return np.hstack([level.reshape(len(counts), -1) for level in levels]) / totals[:, None]
