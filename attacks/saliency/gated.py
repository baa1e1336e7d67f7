"""A copy of a model in which Captum's guided methods reach every activation.

Captum hooks only `nn.ReLU` layers, and fails on those that work in place. So each activation, as
a layer or a function, is sent through one `nn.ReLU` that computes it.
"""

import copy
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_FUNCTIONS = {"relu", "relu6", "leaky_relu", "elu", "gelu", "silu", "hardswish", "mish", "prelu"}
_LAYERS = re.compile("swish|gelu|mish|relu6", re.IGNORECASE)
"""Layers with these names are often written out of other operations, as pytorchvideo's Swish is."""


class _StandInReLU(nn.ReLU):
    """A layer that Captum takes for a ReLU, and that computes whichever activation it is given."""

    activation: Callable[[Tensor], Tensor] | None = None

    def forward(self, input: Tensor) -> Tensor:
        assert self.activation is not None
        return self.activation(input)

    def apply_to(self, activation: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
        # An activation inside another is already hooked, and a constant needs no hook.
        if self.activation is not None or not values.requires_grad:
            return activation(values)
        self.activation = activation
        try:
            # Captum changes the gradient of the tensor that it is given, which others may use too.
            gated: Tensor = self(values.clone())
            return gated
        finally:
            self.activation = None


class _RouteActivations(TorchFunctionMode):
    """While it is entered, every activation function is computed through `gate`."""

    def __init__(self, gate: _StandInReLU) -> None:
        super().__init__()
        self._gate = gate

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if not args or name.rstrip("_") not in _FUNCTIONS:
            return func(*args, **kwargs)
        result = self._gate.apply_to(lambda x: func(x, *args[1:], **kwargs), args[0])
        in_place = name.endswith("_") or kwargs.get("inplace")
        return args[0].copy_(result) if in_place else result


class Gated(nn.Module):
    """A copy of the model whose activations all go through one layer that Captum hooks."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.gate, copied = _StandInReLU(), copy.deepcopy(model)
        for layer in copied.modules():
            if _LAYERS.search(type(layer).__name__) and not any(True for _ in layer.children()):
                layer.forward = partial(self.gate.apply_to, layer.forward)
        self._run = copied.__call__  # not a child, so that Captum doesn't find its ReLU layers

    def forward(self, clips: Tensor) -> Tensor:
        with _RouteActivations(self.gate):
            logits: Tensor = self._run(clips)
        return logits
