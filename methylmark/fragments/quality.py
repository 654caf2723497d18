"""The PCM paper's gates on a sequencing run."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from methylmark.schema import InputError

QC_PASS, QC_REASON = "qc_pass", "qc_reason"  # columns of ``obs``


class Gates(NamedTuple):
    """What a sample must reach. Coverage is the share of the genome's known bases under a read."""

    min_mapping_rate: float = 0.9
    max_duplicate_rate: float = 0.25
    min_coverage: float = 0.5

    def checked(self) -> "Gates":
        """The gates, unless one is not a share."""
        for name, value in self._asdict().items():
            if not 0 <= value <= 1:
                raise InputError(f"{name} must be a share from 0 to 1, such as 0.9, not {value:g}.")
        return self

    def reasons(self, obs: pd.DataFrame) -> np.ndarray:
        """Why each sample fails, or an empty text. A BED file has no mapping or duplicate rate, and passes those."""
        reasons: list[list[str]] = [[] for _ in range(len(obs))]
        for gate, limit in self._asdict().items():
            side, column = gate.split("_", 1)
            values = obs[column].to_numpy(float) if column in obs else np.full(len(obs), np.nan)
            for i in np.flatnonzero(values < limit if side == "min" else values > limit):
                relation = "below" if side == "min" else "above"
                reasons[i].append(f"{column.replace('_', ' ')} {values[i]:.1%} is {relation} {limit:.1%}")
        return np.array(["; ".join(found) for found in reasons], dtype=object)


def rates(totals: Mapping[str, int]) -> dict[str, float]:
    """The gated figures, from a scan's totals."""
    pairs = {
        "mapping_rate": ("mapped", "reads"),
        "duplicate_rate": ("duplicates", "mapped"),
        "coverage": ("covered_points", "points"),
    }
    return {name: min(totals[part] / (totals[whole] or np.nan), 1) for name, (part, whole) in pairs.items()}
