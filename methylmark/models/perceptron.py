"""A network with one hidden layer, as a classifier that freezes. It needs no torch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from methylmark.models.perceptron_kernel import train
from methylmark.models.tuned import TunedClassifier
from methylmark.panel.steps import Step
from methylmark.panel.steps.network import Layer, network_step

_STEPS = 100


class OneLayerNetwork(TunedClassifier):
    """Tanh units and a logistic output, tuned over the number of `units` and the weight `decays`."""

    def __init__(
        self, *, units: Sequence[int] = (1, 3, 5), decays: Sequence[float] = (1.0, 0.1, 0.01), random_state: int = 0
    ) -> None:
        self.units = units
        self.decays = decays
        self.random_state = random_state

    def _settings(self, n_features: int) -> Sequence[Any]:
        return [{"units": units, "decay": decay} for decay in self.decays for units in self.units]

    def _train(self, X: np.ndarray, y: np.ndarray, setting: Any) -> list[Step]:
        inputs, k = np.ascontiguousarray(np.vstack([X.T, np.ones(len(X))])), X.shape[1]
        weights = np.random.default_rng(self.random_state).normal(0, (k + 1) ** -0.5, setting["units"] * (k + 2) + 1)
        train(inputs, y.astype(float), float(setting["decay"]), weights, _STEPS)
        units = weights[:-1].reshape(-1, k + 2)
        hidden, output = Layer(units[:, :k].T, units[:, k], "tanh"), Layer(units[:, -1:], weights[-1:], "logistic")
        return [network_step([hidden, output])]
