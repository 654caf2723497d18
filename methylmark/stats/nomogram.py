"""A logistic model as points: each predictor's range on one common scale, and the risk of their total."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import logit

RISKS = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class Axis:
    """A predictor's ticks, in its own units. If it is `logged`, the model takes their natural logarithms."""

    name: str
    coefficient: float
    ticks: np.ndarray
    logged: bool = False
    labels: tuple[str, ...] = ()  # in place of the ticks' numbers
    floored: bool = False  # whether smaller values count as the first tick

    @property
    def logits(self) -> np.ndarray:
        return self.coefficient * (np.log(self.ticks) if self.logged else self.ticks)


@dataclass(frozen=True)
class Nomogram:
    """The axis with the widest effect spans 100 points, and each axis starts at 0."""

    intercept: float
    axes: Sequence[Axis]

    @property
    def points_per_logit(self) -> float:
        return 100 / max(*(float(np.ptp(axis.logits)) for axis in self.axes), 1e-9)

    @property
    def logit_at_zero_points(self) -> float:
        return self.intercept + sum(float(axis.logits.min()) for axis in self.axes)

    @property
    def most_points(self) -> float:
        return sum(float(self.points(axis).max()) for axis in self.axes)

    def points(self, axis: Axis) -> np.ndarray:
        """The points at each of an axis's ticks."""
        return (axis.logits - axis.logits.min()) * self.points_per_logit

    def total_points(self, risks: Sequence[float] | np.ndarray) -> np.ndarray:
        """The total that gives each risk."""
        return (logit(risks) - self.logit_at_zero_points) * self.points_per_logit

    def table(self) -> pd.DataFrame:
        """A row per tick: ``axis``, ``value`` and ``points``. The axis ``risk`` comes last, against the total."""
        parts = [(axis.name, axis.labels or axis.ticks, self.points(axis)) for axis in self.axes]
        parts.append(("risk", np.array(RISKS), self.total_points(RISKS)))
        frames = [pd.DataFrame({"axis": name, "value": values, "points": points}) for name, values, points in parts]
        return pd.concat(frames, ignore_index=True)


def round_ticks(low: float, high: float, *, count: int = 8) -> np.ndarray:
    """About `count` round numbers that span a range."""
    rough = (high - low or abs(high) or 1.0) / count
    unit = 10.0 ** math.floor(math.log10(rough))
    step = unit * next(factor for factor in (1, 2, 5, 10) if factor * unit >= rough * 0.75)
    first = math.floor(low / step + 1e-9)
    return np.arange(first, max(math.ceil(high / step - 1e-9), first + 1) + 1) * step


def log_ticks(low: float, high: float) -> np.ndarray:
    """Round numbers within a positive range, between its own two ends, which are as far as a model was fitted."""
    decades = math.log10(high / low)
    factors = (1,) if decades > 3.5 else (1, 2, 5) if decades > 1 else (1, 1.5, 2, 3, 4, 5, 7)
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    ticks = np.array([float(f"{factor}e{power}") for power in powers for factor in factors])
    return np.r_[low, ticks[(ticks > low * 1.001) & (ticks < high / 1.001)], high]
