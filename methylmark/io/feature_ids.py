"""What the ids of features say about a dataset."""

import re
from collections.abc import Sequence

PROBE_ID = re.compile(r"cg\d{8}|ch\.\w+\.\d+[FR]|rs\d+", re.IGNORECASE)
# EPICv2 ends an id with the strand, the converted strand, the design and a replicate's number.
DESIGN_SUFFIX = r"(?i)_[TB][CO][12]\d+$"
POSITION_ID = re.compile(r"(?i)^(chr\w+?|\d{1,2}|[XY])[:_.](\d{2,10})(?:[-_:.](\d{2,10}))?(:c)?$")
ARRAY_TRANSCRIPT_ID = re.compile(r"(?i)ILMN_\d+|\w+_at$|A_\d\d_P\d+")

_PATTERNS = {
    "methylation": PROBE_ID,
    "mirna": re.compile(r"(?i)([a-z]{3}[-._])?(mir|let)[-._]\d|MIMAT\d+"),
    "mrna": re.compile(rf"{ARRAY_TRANSCRIPT_ID.pattern}|ENS[GT]\d+|[NX][MR]_\d+"),
}


def mostly(pattern: re.Pattern[str], ids: Sequence[str]) -> bool:
    """Whether most of `ids` start with `pattern`."""
    sample = ids[:: max(len(ids) // 200, 1)]
    return 2 * sum(pattern.match(str(name)) is not None for name in sample) > len(sample)


def modality_of(ids: Sequence[str]) -> str | None:
    """The modality that most of `ids` belong to, where they are of a known platform or database."""
    return next((modality for modality, pattern in _PATTERNS.items() if mostly(pattern, ids)), None)


def are_positions(ids: Sequence[str]) -> bool:
    """Whether most of `ids` are like ``chr1:10469``. Without ``chr``, only a colon tells them from numbers."""
    return mostly(POSITION_ID, ids) and mostly(re.compile(r"(?i)chr|\w+:"), ids)


def are_features(ids: Sequence[str]) -> bool:
    """Whether `ids` are surely features, and not samples."""
    return modality_of(ids) is not None or are_positions(ids)


def is_feature(name: str) -> bool:
    """`are_features` for one id."""
    return any(pattern.match(name) for pattern in _PATTERNS.values()) or are_positions([name])
