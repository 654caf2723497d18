"""How often a model of several classes names the right one: the tissue of origin."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from methylmark.evaluate.intervals import wilson_interval
from methylmark.evaluate.screening import with_interval


@dataclass(frozen=True)
class OriginEvaluation:
    """Held-out calls of origin. Intervals are 95%, and count patients."""

    types: list[str]
    predictions: pd.DataFrame  # sample, patient, fold, type, predicted, the true type's rank, and each type's chance

    @classmethod
    def of(cls, scored: pd.DataFrame, chances: np.ndarray, types: Sequence[str]) -> "OriginEvaluation":
        """`scored` has each row's ``sample``, ``patient``, ``fold`` and true ``type``."""
        order, names = np.argsort(-chances, axis=1, kind="stable"), np.array(types, dtype=object)
        rank = (names[order] == scored["type"].to_numpy(dtype=object)[:, None]).argmax(axis=1) + 1
        table = scored.reset_index(drop=True).assign(predicted=names[order[:, 0]], rank=rank)
        return cls(list(types), table.join(pd.DataFrame(chances, columns=[f"p_{name}" for name in types])))

    @property
    def accuracy(self) -> float:
        """The share of samples whose likeliest type is the true one."""
        return float((self.predictions["rank"] == 1).mean())

    def among(self, samples: Collection[str]) -> "OriginEvaluation":
        """The calls of some samples, such as those that were detected."""
        return replace(self, predictions=self.predictions[self.predictions["sample"].isin(samples)])

    def summary(self) -> dict[str, float]:
        """The accuracy, its mean over the types, and how often the true type is among the two likeliest."""
        top_two = (self.predictions["rank"] <= 2).mean()
        return _accuracy(self.predictions) | {"mean_over_types": self.by_type()["accuracy"].mean(), "top_two": top_two}

    def by_type(self) -> pd.DataFrame:
        """A row per type."""
        rows = {name: _accuracy(self.predictions[self.predictions["type"] == name]) for name in self.types}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("type")

    def confusion(self) -> pd.DataFrame:
        """Counts of true types (rows) by predicted types (columns)."""
        true, predicted = (pd.Index(self.types).get_indexer(self.predictions[name]) for name in ("type", "predicted"))
        counts = np.bincount(true * len(self.types) + predicted, minlength=len(self.types) ** 2)
        return pd.DataFrame(counts.reshape(len(self.types), -1), pd.Index(self.types, name="type"), self.types)


def _accuracy(predictions: pd.DataFrame) -> dict[str, float]:
    n, rate = predictions["patient"].nunique(), (predictions["rank"] == 1).mean()
    return {"n_patients": n} | with_interval("accuracy", rate, wilson_interval(rate, n) if n else (np.nan, np.nan))
