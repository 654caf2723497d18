"""A set of stretches on one axis, such as a genome's gaps, for look-ups of millions of positions."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Spans:
    """Half-open stretches that neither touch nor overlap. `edges` holds their starts and ends in turn."""

    edges: np.ndarray

    @classmethod
    def of(cls, starts: np.ndarray, ends: np.ndarray) -> "Spans":
        """The union of any stretches."""
        if not len(starts):
            return cls(np.empty(0, np.int64))
        order = np.argsort(starts)
        starts, reach = starts[order], np.maximum.accumulate(ends[order])
        apart = starts[1:] > reach[:-1]
        return cls(np.column_stack([starts[np.r_[True, apart]], reach[np.r_[apart, True]]]).astype(np.int64).ravel())

    @property
    def starts(self) -> np.ndarray:
        """Where each stretch starts."""
        return self.edges[::2]

    @property
    def ends(self) -> np.ndarray:
        """Where each stretch ends."""
        return self.edges[1::2]

    def __or__(self, other: "Spans") -> "Spans":
        return Spans.of(np.r_[self.starts, other.starts], np.r_[self.ends, other.ends])

    def contains(self, positions: np.ndarray) -> np.ndarray:
        """Which positions lie in a stretch."""
        return (self.edges.searchsorted(positions, "right") & 1).astype(bool)

    def overlap(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """How many bases of each given stretch lie in these."""
        if not len(self.edges):
            return np.zeros(len(starts))
        covered = np.r_[0, np.repeat(np.cumsum(self.ends - self.starts), 2)[:-1]]
        return np.interp(ends, self.edges, covered) - np.interp(starts, self.edges, covered)
