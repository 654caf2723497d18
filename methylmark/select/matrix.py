"""A matrix made ready for many rankings, so that folds share it instead of copying it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from methylmark import schema
from methylmark.schema import InputError
from methylmark.stats.scales import beta_to_m


@dataclass(frozen=True)
class Block:
    """The features of one modality."""

    modality: str
    columns: np.ndarray  # their places in the whole matrix, ascending
    values: np.ndarray  # features x samples: betas, or log2 expression
    tested: np.ndarray  # what the t test sees: M-values, or the same log2 expression


@dataclass(frozen=True)
class FeatureMatrix:
    """Features x samples, in a block per modality."""

    blocks: list[Block]
    covariates: np.ndarray | None = None  # samples x columns, which the differential test allows for

    @classmethod
    def prepare(cls, X: np.ndarray, modality: str | Sequence[str] | np.ndarray = "methylation") -> "FeatureMatrix":
        """From samples x features, with one modality for all the features or one for each."""
        values = np.ascontiguousarray(np.transpose(X), dtype=np.float32)
        if isinstance(modality, str):
            return cls([_block(modality, np.arange(len(values)), values)])
        if len(modality) != len(values):
            raise InputError(f"There are {len(modality)} modalities for {len(values)} features.")
        columns = {name: np.flatnonzero(np.asarray(modality) == name) for name in dict.fromkeys(modality)}
        return cls([_block(name, members, values[_as_slice(members)]) for name, members in columns.items()])

    @property
    def n_samples(self) -> int:
        """How many samples it holds, whatever their labels."""
        return self.blocks[0].values.shape[1]

    def with_expression(self, new: dict[str, np.ndarray]) -> "FeatureMatrix":
        """The matrix with other values, given as samples x features, for some expression modalities."""
        blocks = [
            _block(b.modality, b.columns, np.ascontiguousarray(new[b.modality].T)) if b.modality in new else b
            for b in self.blocks
        ]
        return replace(self, blocks=blocks)

    def take(self, columns: np.ndarray) -> np.ndarray:
        """Some features, as samples x features."""
        columns = np.asarray(columns, dtype=np.intp)
        taken = np.empty((len(columns), self.n_samples))
        for block in self.blocks:
            places = np.minimum(block.columns.searchsorted(columns), len(block.columns) - 1)
            held = block.columns[places] == columns
            taken[held] = block.values[places[held]]
        return taken.T


def _as_slice(members: np.ndarray) -> np.ndarray | slice:
    """A modality's features usually lie together, and then need no copy."""
    return slice(members[0], members[-1] + 1) if members[-1] - members[0] == len(members) - 1 else members


def _block(modality: str, columns: np.ndarray, values: np.ndarray) -> Block:
    modality = schema.find_name(modality, schema.MODALITIES, what="modality")
    low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    if modality != "methylation":
        if np.isinf(low) or np.isinf(high):
            raise InputError("Expression values must be finite. Use NaN for missing ones.")
        return Block(modality, columns, values, values)
    if low < 0 or high > 1:
        raise InputError(
            f"Methylation must be betas from 0 to 1, but the values run from {low:g} to {high:g}. Convert M-values "
            "with methylmark.stats.m_to_beta, or give another modality."
        )
    m_values = np.empty_like(values)
    for start in range(0, len(values), 512):  # in pieces, to spare a second copy of a whole array
        m_values[start : start + 512] = beta_to_m(values[start : start + 512])
    return Block(modality, columns, values, m_values)
