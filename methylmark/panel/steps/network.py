"""A feed-forward network. Parameters: ``layers``, each with ``weights``, ``bias`` and ``activation``.

Weights of two axes (inputs x outputs) are a dense layer, which flattens what it is given. Weights of four (outputs x
inputs x height x width) are a convolution without padding, with a ``stride`` of (down, across) and a bias for each
output, or for each place and output. Batch normalisation is folded into the weights, and dropout is left out.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit, softmax

from methylmark.panel.steps import Batch, Step
from methylmark.panel.weights import decode_array

ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "identity": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "elu": lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0)),
    "tanh": np.tanh,
    "logistic": expit,
    "softmax": lambda x: softmax(x, axis=1),
}


class Layer(NamedTuple):
    weights: np.ndarray
    bias: np.ndarray
    activation: str
    stride: tuple[int, int] = (1, 1)


def network_step(layers: list[Layer]) -> Step:
    """The step of some layers. Weights are kept as float32, so that a saved panel scores as the fitted one does."""
    stored = [
        x._replace(weights=np.asarray(x.weights, np.float32), bias=np.asarray(x.bias, np.float32)) for x in layers
    ]
    return Step("network", {"layers": [layer._asdict() for layer in stored]})


def layers_of(step: Step) -> list[Layer]:
    """A step's layers, whether it was just fitted or was read from a file."""
    return [
        Layer(**layer | {name: decode_array(layer[name], np.float32) for name in ("weights", "bias")})
        for layer in step.params["layers"]
    ]


def run(step: Step, batch: Batch) -> Batch:
    return batch.with_values(forward(layers_of(step), batch.values))


def forward(layers: list[Layer], values: np.ndarray) -> np.ndarray:
    """The last layer's outputs, samples x units."""
    for layer in layers:
        if layer.weights.ndim == 2:
            values = values.reshape(len(values), len(layer.weights)).astype(np.float64) @ layer.weights + layer.bias
        else:
            values = _convolve(values, layer)
        values = ACTIVATIONS[layer.activation](values)
    return values


def _convolve(images: np.ndarray, layer: Layer) -> np.ndarray:
    down, across = layer.stride
    windows = sliding_window_view(images, layer.weights.shape[2:], axis=(2, 3))[:, :, ::down, ::across]
    summed = np.tensordot(windows, layer.weights, axes=((1, 4, 5), (1, 2, 3))) + layer.bias
    return summed.transpose(0, 3, 1, 2)
