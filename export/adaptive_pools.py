"""Adaptive pooling in a form that exports, whatever its sizes.

ONNX's pools have one size of window, so PyTorch exports an adaptive pool only if its output's
size divides its input's. Otherwise the windows differ in size, and overlap.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_POOL = re.compile(r"_?adaptive_(avg|max)_pool([123])d")


class GatheredPools(TorchFunctionMode):
    """While this is on, each adaptive pool gathers its windows and reduces them, axis by axis."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        result = func(*args, **kwargs)  # only its shape is used, so a trace drops it
        if not isinstance(result, Tensor):
            return result
        if match := _POOL.fullmatch(name):
            largest, axes = match[1] == "max", int(match[2])
        elif name == "interpolate" and kwargs.get("mode") == "area":
            largest, axes = False, result.ndim - 2
        else:
            return result
        sizes = {axis: int(result.shape[axis]) for axis in range(result.ndim - axes, result.ndim)}
        if not largest and set(sizes.values()) == {1}:
            return result
        values = args[0] if args else kwargs["input"]
        for axis, size in sizes.items():
            values = _pool_axis(values, axis, size, largest)
        return values


def _pool_axis(values: Tensor, axis: int, size: int, largest: bool) -> Tensor:
    length, steps = int(values.shape[axis]), np.arange(size)[:, None]
    if length == size:
        return values
    starts, ends = steps * length // size, -(-(steps + 1) * length // size)
    places = starts + np.arange((ends - starts).max())
    # A short window repeats its last value, which changes no maximum and has no weight in a mean.
    index = torch.tensor(np.minimum(places, ends - 1))
    windows = values[(slice(None),) * axis + (index,)]
    if largest:
        return windows.amax(axis + 1)
    weights = (places < ends) / (ends - starts)
    weights = weights.reshape(*weights.shape, *[1] * (values.ndim - axis - 1))
    return (windows * torch.tensor(weights, dtype=values.dtype)).sum(axis + 1)
