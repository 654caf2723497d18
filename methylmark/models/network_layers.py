"""The two architectures in torch, and the way between them and a frozen step."""

from collections.abc import Callable
from typing import Any

import numpy as np

from methylmark.panel.steps.network import Layer, forward
from methylmark.plugins import require

torch = require("torch", extra="networks")
nn, functional = torch.nn, torch.nn.functional

Settings = dict[str, Any]

_ACTIVATIONS = {"relu": nn.ReLU, "elu": nn.ELU}
_MOMENTUM = 0.3  # a small cohort's epoch is a few steps, and the running statistics must keep up


def build(shape: tuple[int, ...], n_outputs: int, settings: Settings, pool: int) -> Any:
    """A dense network for rows of numbers, or the two-layer CNN for images pooled by `pool`. It gives logits."""

    def block(layer: Any, norm: Any, width: int) -> list[Any]:
        activation = _ACTIVATIONS[settings.get("activation", "relu")]()
        return [layer, norm(width, momentum=_MOMENTUM), activation, nn.Dropout(settings["dropout"])]

    modules, width, units = [], shape[0], settings["units"]
    if len(shape) > 1:
        patch, filters, second = settings["patch"] // pool, settings["filters"], settings["second_filters"]
        modules += block(nn.Conv2d(width, filters, patch, stride=patch), nn.BatchNorm2d, filters)
        with torch.no_grad():  # each filter starts flat, as a sum of counts: from noise, a small cohort learns little
            modules[0].weight[:] = modules[0].weight[:, :, :1, :1].clone()
        modules += block(nn.Conv2d(filters, second, settings["kernel"]), nn.BatchNorm2d, second)
        modules.append(nn.Flatten())
        width = second * int(np.prod([side // patch - settings["kernel"] + 1 for side in shape[1:]]))
    for _ in range(settings.get("layers", 1)):
        modules += block(nn.Linear(width, units), nn.BatchNorm1d, units)
        width = units
    return nn.Sequential(*modules, nn.Linear(width, n_outputs))


def freeze(model: Any, center: np.ndarray, factor: np.ndarray, pool: int) -> list[Layer]:
    """The layers of a model that was trained on ``(pooled(x) - center) * factor``, made to take x itself."""
    layers: list[Layer] = []
    for module in model.cpu().double():
        if isinstance(module, nn.Linear | nn.Conv2d):
            stride = getattr(module, "stride", (1, 1))
            layers.append(Layer(module.weight.detach().numpy(), module.bias.detach().numpy(), "identity", stride))
        elif isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            gain = (module.weight / (module.running_var + module.eps).sqrt()).detach().numpy()
            bias = (layers[-1].bias - module.running_mean.numpy()) * gain + module.bias.detach().numpy()
            layers[-1] = layers[-1]._replace(weights=(layers[-1].weights.T * gain).T, bias=bias)
        elif type(module).__name__.lower() in _ACTIVATIONS:
            layers[-1] = layers[-1]._replace(activation=type(module).__name__.lower())
    layers[0] = layers[0]._replace(weights=layers[0].weights * factor)
    layers[-1] = layers[-1]._replace(activation="logistic" if len(layers[-1].bias) == 1 else "softmax")
    layers = [layer._replace(weights=layer.weights.T) if layer.weights.ndim == 2 else layer for layer in layers]
    at_center = forward([layers[0]._replace(bias=np.zeros(1), activation="identity")], center[None])[0]
    first = layers[0]._replace(bias=layers[0].bias - np.moveaxis(at_center, 0, -1))
    if pool > 1:  # a mean over squares, then a convolution, is one convolution with wider kernels
        weights = first.weights.repeat(pool, axis=2).repeat(pool, axis=3) / pool**2
        first = first._replace(weights=weights, stride=(first.stride[0] * pool, first.stride[1] * pool))
    return [first, *layers[1:]]


def thaw(layers: list[Layer], device: Any, *, after: str = "identity") -> Callable[[Any], Any]:
    """Frozen layers as a torch function, for gradients. It starts with the activation `after`, and ends before one."""
    tensors = [[torch.tensor(np.asarray(part), device=device) for part in layer[:2]] for layer in layers]
    activations = [after, *(layer.activation for layer in layers)]

    def logits(x: Any) -> Any:
        for before, layer, (weights, bias) in zip(activations, layers, tensors, strict=False):
            x = _ACTIVATIONS.get(before, nn.Identity)()(x)
            if weights.ndim == 2:
                x = x.flatten(1) @ weights + bias
            else:
                x = (functional.conv2d(x, weights, stride=tuple(layer.stride)).movedim(1, -1) + bias).movedim(-1, 1)
        return x

    return logits
