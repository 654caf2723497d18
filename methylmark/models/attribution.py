"""Integrated gradients (Sundararajan et al. 2017) of a frozen network."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from methylmark.io.vplots import VPlotStack
from methylmark.models.network_layers import functional, thaw, torch
from methylmark.models.network_training import Inputs, choose_device, one_thread
from methylmark.panel.steps import Step
from methylmark.panel.steps.network import layers_of
from methylmark.plugins import require

_STEPS = 50
_VALUES_AT_ONCE = 1 << 22


def integrated_gradients(step: Step, X: Inputs, classes: np.ndarray, *, device: str = "auto") -> Iterator[np.ndarray]:
    """For each sample, what each input adds to the log-odds of its entry of `classes`, on the way from all zeros.

    The log-odds are explained, since a probability near 0 or 1 has no gradient left.
    """
    captum, where = require("captum.attr", extra="networks"), choose_device(device)
    first, *rest = layers_of(step)
    opening = thaw([first._replace(activation="identity")], where)
    closing = thaw(rest, where, after=first.activation)

    def log_odds(hidden: Any) -> Any:
        logits = closing(hidden)
        if logits.shape[1] == 1:
            return functional.pad(logits, (1, 0)) - functional.pad(logits, (0, 1))
        return logits - logits.mean(dim=1, keepdim=True)

    # The first layer is linear, so a straight path stays straight behind it. The 50 steps are taken there, where
    # there are far fewer values, and their mean gradient goes back through that layer once.
    method = captum.IntegratedGradients(log_odds, multiply_by_inputs=False)
    size = max(_VALUES_AT_ONCE // max(math.prod(X.shape[1:]), _STEPS * first.bias.size), 1)
    for start in range(0, len(classes), size):
        rows = np.arange(start, min(start + size, len(classes)))
        part = X[rows]
        values = part.load() if isinstance(part, VPlotStack) else part.astype(np.float32)
        with one_thread():
            inputs = torch.tensor(values, device=where, requires_grad=True)
            hidden, baseline = opening(inputs), opening(torch.zeros_like(inputs[:1]))
            slopes = method.attribute(hidden.detach(), baseline, target=classes[rows].tolist(), n_steps=_STEPS)
            (gradients,) = torch.autograd.grad(hidden, inputs, slopes.to(hidden.dtype))
        yield from gradients.cpu().numpy() * values
