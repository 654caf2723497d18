"""Arrays inside a panel's JSON. Large float32 weights are embedded as safetensors, so a panel stays one file."""

import base64
from typing import Any

import numpy as np

_LARGE = 10_000


def encode_array(value: Any) -> Any:
    """A NumPy array or scalar as plain data."""
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(f"A panel holds plain data, not {type(value).__name__}.")
    if value.dtype != np.float32 or value.size < _LARGE:
        return value.tolist()
    from safetensors.numpy import save

    return {"safetensors": base64.b64encode(save({"array": np.ascontiguousarray(value)})).decode()}


def decode_array(value: Any, dtype: type) -> np.ndarray:
    """The array that `encode_array` stored."""
    if isinstance(value, dict):
        from safetensors import SafetensorError
        from safetensors.numpy import load

        try:
            value = load(base64.b64decode(value["safetensors"]))["array"]
        except SafetensorError as error:
            raise ValueError(f"unreadable weights: {error}") from error
    return np.asarray(value, dtype=dtype)
