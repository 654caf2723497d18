"""All that shapes the features. It travels with them, and into panels, so that new samples are scanned alike."""

import hashlib
from typing import Any

import msgspec
import pandas as pd
from anndata import AnnData

from methylmark.schema import InputError

SCAN = "fragment_scan"  # the key of ``uns`` that holds the settings, as JSON
GATES = "fragment_gates"  # and the quality gates
FAILED = "failed_files"  # and why each file that is not among the samples could not be read


class ScanSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The filters, and the genome's chromosomes and tracks."""

    min_mapq: int
    chromosomes: dict[str, int]
    blacklist: list[tuple[str, int, int]] = []
    genes: list[tuple[str, str, int]] = []  # name, chromosome and 0-based start site
    without_footprint: list[str] = []  # housekeeping and silent genes

    @classmethod
    def of(cls, source: AnnData | dict[str, Any]) -> "ScanSettings":
        """The settings that a dataset was made with, or those that a panel's scorer holds."""
        try:
            return (
                cls.from_json(source.uns[SCAN]) if isinstance(source, AnnData) else msgspec.convert(source[SCAN], cls)
            )
        except (KeyError, msgspec.MsgspecError) as error:
            raise InputError(f"The settings of `methylmark fragments` are missing or damaged ({error}).") from error

    @classmethod
    def from_json(cls, text: str) -> "ScanSettings":
        """The settings that `json` wrote."""
        return msgspec.json.decode(text, type=cls)

    def json(self) -> str:
        """The settings as text, with keys in order."""
        return msgspec.json.encode(self, order="sorted").decode()

    def digest(self) -> str:
        """A short text that differs whenever the settings do."""
        return hashlib.sha256(self.json().encode()).hexdigest()

    def differences(self, other: "ScanSettings") -> list[str]:
        """The names of the settings that differ."""
        return [name for name in self.__struct_fields__ if getattr(self, name) != getattr(other, name)]

    def gene_table(self) -> pd.DataFrame:
        """``gene``, ``chrom`` and ``tss``, a row per gene."""
        return pd.DataFrame(self.genes, columns=["gene", "chrom", "tss"])

    def blacklist_table(self) -> pd.DataFrame:
        """``chrom``, ``start`` and ``end``, a row per region."""
        return pd.DataFrame(self.blacklist, columns=["chrom", "start", "end"])
