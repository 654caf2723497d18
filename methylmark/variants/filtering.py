"""The paper's filters, in its order, and how a panel remembers them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from methylmark.genome import chromosome_name
from methylmark.io.atomic import PathLike
from methylmark.io.bed import read_bed
from methylmark.io.spans import Spans
from methylmark.schema import InputError
from methylmark.variants.calls import Calls
from methylmark.variants.known_sites import KnownSites, Sites, read_known_sites
from methylmark.variants.rule import Rule

FILTERS = {
    "caller": "Failed a filter of the program that wrote the VCF",
    "blacklist": "In a blacklisted region",
    "normals": "In the panel of normals",
    "germline": "In a germline database",
    "all_reads": "Allele fraction of 100%",
    "discordant_mates": "Only on reads whose mates disagree",
    "multi_nucleotide": "Only beside another change",
    "read_end": "Only at the ends of reads",
}
VERDICTS = [*FILTERS, "PASS"]
PASSED = len(FILTERS)

MAX_EMBEDDED_ALLELES = 1_000_000  # a panel holds lists up to this size itself, and the digest of a longer one

_NOWHERE = Spans(np.empty(0, np.int64))
_KNOWN = {"normals": "panel of normals", "germline": "germline list"}


@dataclass(frozen=True)
class Filtering:
    """The rule that makes a call, and the lists that remove one."""

    rule: Rule
    blacklist: pd.DataFrame | None
    known: dict[str, KnownSites]  # by filter

    @classmethod
    def of(
        cls,
        reference: PathLike,
        *,
        blacklist: PathLike | pd.DataFrame | None = None,
        normals: Sites | None = None,
        germline: Sites | None = None,
        **rule: Any,
    ) -> "Filtering":
        """Read the lists, and check that they suit the reference."""
        sources = {"normals": normals, "germline": germline}
        known = {name: read_known_sites(source) for name, source in sources.items() if source is not None}
        for name, sites in known.items():
            sites.check_build(reference, what=f"The {_KNOWN[name]}")
        regions = blacklist if blacklist is None or isinstance(blacklist, pd.DataFrame) else read_bed(blacklist)
        return cls(Rule.of(rule), regions, known)

    def failures(self, calls: Calls, mark: str) -> dict[str, np.ndarray]:
        """Which calls fail each filter that can be applied. `mark` is their file's."""
        failed = calls.failed | {name: sites.holds(calls, mark=mark) for name, sites in self.known.items()}
        if self.blacklist is not None:
            failed["blacklist"] = self._spans.get(calls.chrom, _NOWHERE).contains(calls.position)
        return failed

    @cached_property
    def _spans(self) -> dict[str, Spans]:
        by_chrom = [] if self.blacklist is None else self.blacklist.groupby("chrom")
        return {
            chromosome_name(str(c)): Spans.of(rows["start"].to_numpy(), rows["end"].to_numpy()) for c, rows in by_chrom
        }

    def describe(self) -> dict[str, Any]:
        """Everything that it takes to filter a new sample alike, as plain data."""
        known = {
            name: {"sha256": sites.digest, "alleles": len(sites)}
            | ({"sites": sites.as_text()} if len(sites) <= MAX_EMBEDDED_ALLELES else {})
            for name, sites in self.known.items()
        }
        regions = None if self.blacklist is None else self.blacklist[["chrom", "start", "end"]].to_dict("list")
        return {"rule": msgspec.to_builtins(self.rule), "blacklist": regions, "known": known}

    @classmethod
    def restore(cls, described: dict[str, Any], files: Sequence[PathLike] = ()) -> "Filtering":
        """The filters that `describe` gave. `files` hold the lists that were too long to keep there."""
        offered = [read_known_sites(file) for file in files]
        known = {}
        for name, entry in described["known"].items():
            choices = [KnownSites.from_text(entry["sites"])] if "sites" in entry else offered
            same = [sites for sites in choices if sites.digest == entry["sha256"]]
            if not same:
                raise InputError(
                    f"This panel was trained with a {_KNOWN[name]} of {entry['alleles']:,} alleles, too many to keep "
                    "inside it. Give that same list, as one file, with --known-sites."
                )
            known[name] = same[0]
        regions = described["blacklist"] and pd.DataFrame(described["blacklist"])
        return cls(msgspec.convert(described["rule"], Rule), regions, known)


def verdicts(failures: dict[str, np.ndarray], *, skip: Collection[str] = ()) -> np.ndarray:
    """For each call the first filter that it fails, or `PASSED`, as an index into `VERDICTS`."""
    applied = [name for name in FILTERS if name in failures and name not in skip]
    return np.select([failures[name] for name in applied], [VERDICTS.index(name) for name in applied], PASSED)
