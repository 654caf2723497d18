"""The steps of a frozen model. Each kind is a module here, with one pure function: ``run(step, batch) -> Batch``.

Estimators export steps and predict through these same functions, which need only NumPy and SciPy.
"""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np
from anndata import AnnData

from methylmark.panel.weights import decode_array
from methylmark.plugins import load_member


class Step(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A kind of step, its fitted parameters as plain data or arrays, and any steps that it combines."""

    kind: str
    params: dict[str, Any] = {}
    children: list["Step"] = []

    def array(self, name: str, dtype: type = np.float64) -> np.ndarray:
        """A parameter as an array, whether it was just fitted or was read from a file."""
        return decode_array(self.params[name], dtype)


@dataclass(frozen=True)
class Batch:
    """What passes from step to step. After the last step, `values` holds one score per sample."""

    values: np.ndarray  # samples x columns
    data: AnnData | None = None  # the input as it was read, for steps that need its counts or reads
    details: dict[str, np.ndarray] = field(default_factory=dict)  # more output columns; a "reason" means no_call
    sources: np.ndarray | None = None  # where the first step's columns are in `data`; -1 where one is absent

    def with_values(self, values: np.ndarray, **details: np.ndarray) -> "Batch":
        """The batch with new values, and any new output columns."""
        return replace(self, values=values, details=self.details | details)


def run_steps(steps: Iterable[Step], batch: Batch) -> Batch:
    """Pass a batch through steps, in order."""
    for step in steps:
        batch = step_function(step.kind)(step, batch)
    return batch


def score(steps: Iterable[Step], X: np.ndarray) -> np.ndarray:
    """The values that steps give for a plain samples x columns array."""
    return run_steps(steps, Batch(np.asarray(X, dtype=np.float64))).values


@functools.cache
def step_function(kind: str) -> Callable[[Step, Batch], Batch]:
    """The function of a kind of step."""
    return load_member(__name__, kind, what="kind of step").run
