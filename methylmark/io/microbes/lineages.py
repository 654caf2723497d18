"""Taxonomic lineages, as MetaPhlAn, Greengenes, SILVA, GTDB and mothur write them."""

import functools
import re

RANKS = ("kingdom", "phylum", "class", "order", "family", "genus", "species")
GENUS, SPECIES = 5, 6

Lineage = tuple[str, ...]  # a name for each rank; empty where there is none

_PREFIXED = re.compile(r"(?:([dkpcofgst])|D_\d+|sk)?__(.*)")
_RANK_OF = {letter: rank for rank, letter in enumerate("kpcofgst")} | {"d": 0}
_CONFIDENCE = re.compile(r"\([\d.]+\)$")
_BINOMIAL = re.compile(r"\[?[A-Z][a-z]+\]?_[a-z]{2}.*")
_NAMED_CLADE = re.compile(r"[pcofg]__(?!.*(?i:unclassified|unknown|uncultured|noname)).+")
# SILVA and older mothur give these names to unrelated clades, which must not be summed as one.
_PLACEHOLDER = re.compile(
    r"(?i)(uncultured|unidentified|unclassified|unknown)(_(bacterium|organism|family|[a-z]{2}))?|(\w+_)?metagenome|incertae_sedis"
)
_R_SEPARATOR = re.compile(r"\.(?=[pcofgst]__)")  # what make.names leaves of | and ;


@functools.lru_cache(maxsize=1 << 16)
def parse_lineage(text: str) -> Lineage:
    """The names in a lineage. A lone name has a rank only if it has a prefix, or looks like a species."""
    parts = [_CONFIDENCE.sub("", part.strip()).strip('"') for part in re.split("[|;]", _R_SEPARATOR.sub("|", text))]
    parts = parts[1:] if parts[0].casefold() == "root" else parts  # RDP's lineages start above the kingdom
    names = [""] * len(RANKS)
    for position, part in enumerate(parts):
        prefixed = _PREFIXED.fullmatch(part)
        name = "_".join((prefixed[2] if prefixed else part).split())
        rank = _RANK_OF[prefixed[1]] if prefixed and prefixed[1] else position
        if len(parts) == 1 and not prefixed:
            rank = SPECIES if _BINOMIAL.fullmatch(name) else len(RANKS)
        if rank < len(RANKS) and not (rank and _PLACEHOLDER.fullmatch(name)):
            names[rank] = name
    genus, species = names[GENUS:]
    if genus and species[:1].islower():  # Greengenes gives the epithet alone
        names[SPECIES] = f"{genus}_{species}"
    elif species and not any(names[:SPECIES]):
        names[GENUS] = species.split("_")[0].strip("[]")
    return tuple(names)


def depth(lineage: Lineage) -> int:
    """The lowest rank that has a name, or -1."""
    return max((rank for rank, name in enumerate(lineage) if name), default=-1)


def name_at(lineage: Lineage, rank: int) -> str:
    """The name at a rank or, failing that, ``unclassified`` within the lowest clade above it."""
    known = depth(lineage[: rank + 1])
    if known < 0:
        return ""
    name = lineage[known]
    return name if known == rank or name.lower().endswith("unclassified") else f"{name}_unclassified"


def leaves(clades: list[str]) -> list[bool]:
    """Which rows of a table to keep, where MetaPhlAn lists every clade above them too. Strains go to their species."""
    clades = [_R_SEPARATOR.sub("|", clade) for clade in clades]
    listed = set(clades)
    strains = {clade for clade in clades if "|t__" in clade and clade.rpartition("|")[0] in listed}
    parents = {clade[: bar.start()] for clade in listed - strains for bar in re.finditer(r"\|", clade)}
    # MetaPhlAn 4 can list a family under one phylum and its genera under another, so parents go by name too.
    names = {name for parent in parents if _NAMED_CLADE.fullmatch(name := parent.rpartition("|")[2])}
    return [not (clade in strains or clade in parents or clade.rpartition("|")[2] in names) for clade in clades]
