"""Turning whatever a PyTorch model returns into one logit for each label."""

import sys
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cabinbench.core.errors import InputError, cause_of
from cabinbench.core.model.description import ModelDescription
from cabinbench.core.model.outputs import (
    PROBABILITY_FLOOR,
    Activation,
    Head,
    identify_head,
    probing_inputs,
)

_ACTIVATIONS: dict[str, Activation] = {
    "softmax": "softmax",
    "special_softmax": "softmax",
    "sigmoid": "sigmoid",
    "special_expit": "sigmoid",
}


class _LastActivation(TorchFunctionMode):
    """Remembers the last softmax or sigmoid called, whether as a layer, function or method."""

    kind: Activation | None = None
    before: Tensor
    after: Tensor

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if args and (kind := _ACTIVATIONS.get(getattr(func, "__name__", ""))):
            self.kind, self.before, self.after = kind, args[0], result
        return result


class LogitsModel(nn.Module):
    """The user's model, taking its own normalised input and giving (N, labels) logits."""

    def __init__(self, module: nn.Module, head: Head) -> None:
        super().__init__()
        self.module, self.head = module, head

    def forward(self, inputs: Tensor) -> Tensor:
        if self.head.cut:
            with _LastActivation() as last:
                self.module(inputs)
            values = last.before
        else:
            values = _scores_in(self.module(inputs))
        values = values.reshape(inputs.shape[0], -1)
        if self.head.to_invert:
            floor = PROBABILITY_FLOOR[self.head.to_invert]
            rest = _floored_log(1 - values, floor) if self.head.kind == "sigmoid" else 0
            values = _floored_log(values, floor) - rest
        return torch.cat([torch.zeros_like(values), values], 1) if self.head.single else values


def find_head(module: nn.Module, description: ModelDescription) -> Head:
    """Run the module on a few inputs, to see whether it gives logits or probabilities."""
    rows, layers = [], set()
    for inputs in probing_inputs(description):
        try:
            with torch.no_grad(), redirect_stdout(sys.stderr), _LastActivation() as last:
                values = _scores_in(module(torch.tensor(inputs))).flatten()
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"{description.path}: the model fails on a clip of shape {inputs.shape} "
                f"({description.input.layout}); check 'clip' and 'input.layout': {cause_of(error)}"
            ) from error
        rows.append(values.float().numpy())
        if values.isfinite().all():
            ends_there = last.kind and torch.equal(last.after.flatten(), values)
            layers.add(last.kind if ends_there else None)
    return identify_head(np.stack(rows), layers.pop() if len(layers) == 1 else None, description)


def _scores_in(output: Any) -> Tensor:
    if isinstance(output, Mapping):
        output = output["logits"] if len(output) > 1 else next(iter(output.values()))
    elif isinstance(output, tuple | list):
        output = getattr(output, "logits", output[0])
    if not isinstance(output, Tensor):
        raise TypeError(f"it returns {type(output).__name__}, not a tensor")
    return output


def _floored_log(values: Tensor, floor: float) -> Tensor:
    floored = values.clamp(min=floor)
    if values.requires_grad:  # a plain clamp would hide the gradient of a confident answer
        floored = floored.detach() + (values - values.detach())
    return floored.log()
