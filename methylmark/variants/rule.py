"""The settings of variant calling."""

from typing import Any

import msgspec

from methylmark.schema import InputError, find_name


class Rule(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What makes a call. The defaults are the paper's."""

    min_alt_reads: int = 1
    min_depth: int = 3  # in bases that reach `min_base_quality`
    min_base_quality: int = 30
    min_mapq: int = 30
    read_end: int = 10  # bases at each end of a read that cannot support a variant
    both_strands: bool = False  # whether a variant must be on a forward and on a reverse read

    @classmethod
    def of(cls, settings: dict[str, Any]) -> "Rule":
        """The rule with some settings. A misspelt one is refused, with the nearest."""
        return cls(**{find_name(name, cls.__struct_fields__, what="option"): v for name, v in settings.items()})

    def __post_init__(self) -> None:
        if min(self.min_alt_reads, self.min_depth) < 1 or min(self.min_base_quality, self.min_mapq, self.read_end) < 0:
            raise InputError("A call needs 1 read or more, and qualities and read ends cannot be negative.")
