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
"""These are often written out of other operations, as pytorchvideo's Swish is."""


class _Gate(nn.ReLU):
    activation: Callable[[Tensor], Tensor] | None = None

    def forward(self, input: Tensor) -> Tensor:
        assert self.activation is not None
        return self.activation(input)

    def apply_to(self, activation: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
        if self.activation is not None or not values.requires_grad:  # inside another, or constant
            return activation(values)
        self.activation = activation
        try:
            # Captum changes the gradient of the tensor that it is given, which others may use too.
            gated: Tensor = self(values.clone())
            return gated
        finally:
            self.activation = None


class _Routing(TorchFunctionMode):
    def __init__(self, gate: _Gate) -> None:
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
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.gate, own = _Gate(), copy.deepcopy(model)
        for layer in own.modules():
            if _LAYERS.search(type(layer).__name__) and not any(True for _ in layer.children()):
                layer.forward = partial(self.gate.apply_to, layer.forward)
        self._run = own.__call__  # not a child, so that Captum doesn't find its ReLU layers

    def forward(self, clips: Tensor) -> Tensor:
        with _Routing(self.gate):
            logits: Tensor = self._run(clips)
        return logits
