"""Turning whatever a PyTorch model returns into one logit for each label."""

import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cabinbench.core.errors import InputError, cause_of
from cabinbench.core.model.description import ModelDescription
from cabinbench.core.model.input_format import InputFormat
from cabinbench.core.model.outputs import (
    PROBABILITY_FLOOR,
    Activation,
    Head,
    identify_head,
    probing_inputs,
)
from cabinbench.models.highest_step import HighestStep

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
    """The user's model. It takes a normalised input for each pathway, and gives (N, labels)."""

    def __init__(self, module: nn.Module, head: Head, description: ModelDescription) -> None:
        super().__init__()
        self.module, self.head = module, head
        self._width = 1 if head.single else len(description.labels)
        self._clips_come_first = description.input.groups[0] == "N"
        self._as_list = _takes_a_list(module, description.input)

    def forward(self, *inputs: Tensor) -> Tensor:
        arguments = [list(inputs)] if self._as_list else inputs
        if self.head.cut:
            with _LastActivation() as last:
                self.module(*arguments)
            values = last.before
        else:
            values = _scores_in(self.module(*arguments))
        steps = self.head.steps
        if steps and steps.over_time == "max" and inputs[0].requires_grad:
            values = HighestStep(1)(steps.by_step(values, torch))
        elif steps:
            values = steps.pool(values, torch)
        elif self._clips_come_first:  # another reshape would change the hashes that users pin
            values = values.reshape(inputs[0].shape[0], -1)
        else:
            values = values.reshape(-1, self._width)
        if self.head.to_invert:
            floor = PROBABILITY_FLOOR[self.head.to_invert]
            rest = _floored_log(1 - values, floor) if self.head.kind == "sigmoid" else 0
            values = _floored_log(values, floor) - rest
        return torch.cat([torch.zeros_like(values), values], 1) if self.head.single else values


def find_head(module: nn.Module, description: ModelDescription) -> Head:
    """Run the module on a few inputs, to see whether it gives logits or probabilities."""
    form, outputs, layers = description.input, [], set()
    for arrays in probing_inputs(description):
        inputs = list(map(torch.tensor, arrays))
        try:
            with torch.no_grad(), redirect_stdout(sys.stderr), _LastActivation() as last:
                arguments = [inputs] if _takes_a_list(module, form) else inputs
                values = _scores_in(module(*arguments))
        except InputError:
            raise
        except Exception as error:
            shapes = " and ".join(str(array.shape) for array in arrays)
            raise InputError(
                f"{description.path}: the model fails on a clip of shape {shapes} "
                f"({form.layout}); check 'clip' and 'input.layout': {cause_of(error)}"
            ) from error
        outputs.append(values.float().numpy())
        if values.isfinite().all():
            ends_there = last.kind and torch.equal(last.after.flatten(), values.flatten())
            layers.add(last.kind if ends_there else None)
    return identify_head(np.stack(outputs), layers.pop() if len(layers) == 1 else None, description)


def _takes_a_list(module: nn.Module, form: InputFormat) -> bool:
    """Pathways go in one list, as SlowFast takes them, unless `forward` needs an argument each."""
    if not form.pathways:
        return False
    with suppress(ValueError):  # TorchScript has no signature to read
        try:
            inspect.signature(module.forward).bind([])
        except TypeError:
            return False
    return True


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
