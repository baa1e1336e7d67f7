"""Saying which layer of a PyTorch model stops its export, and what to do about it."""

import inspect
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout, suppress
from traceback import walk_stack, walk_tb
from types import FrameType
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from cabinbench.core.errors import cause_of
from cabinbench.core.model.bundle import OPSET

_READS_VALUES = {"__bool__", "__float__", "__int__", "__array__", "item", "numpy", "tolist"}
_RANDOM = re.compile(r"rand(n|int|perm)?(_like)?|(bernoulli|normal|uniform)_?|multinomial")


def explain_error(error: Exception, model: nn.Module) -> str:
    """One line on an error that PyTorch's exporter raised."""
    frames = [frame for frame, _ in walk_tb(error.__traceback__)][::-1]
    # The rest of such a message is PyTorch's own graph, and a request for a bug report.
    cause = re.split(r"\[Caused by|Please feel free|\n", str(error).strip())[0].strip(". ")
    cause = cause_of(Exception(cause or type(error).__name__), 200)
    nodes = (frame.f_locals.get("node") for frame in frames)
    if node := next((node for node in nodes if isinstance(node, torch.Node)), None):
        layer = _described(model, _path_of_scope(node.scopeName(), model))
        operator = node.kind().split("::")[-1]
        if isinstance(error, torch.onnx.errors.UnsupportedOperatorError):
            why = f"which PyTorch can't export at ONNX opset {OPSET}"
        else:
            why = f"in a way that PyTorch can't export ({cause})"
        return f"{layer} calls {operator}, {why}; rewrite that step with other operations"
    if (path := _running_layer(frames, model)) is not None:
        mend = "use only PyTorch's operations on tensors"
        if isinstance(dict(model.named_modules())[path], torch.jit.ScriptModule):
            mend = "build it as a plain module, without TorchScript"
        layer = _described(model, path)
        return f"{layer} fails when it is traced ({cause}); {mend}"
    return (
        f"PyTorch can't export it at opset {OPSET} ({cause}); "
        "export it to ONNX yourself, and name that file in source.onnx"
    )


def explain_mismatch(model: nn.Module, run: Callable[[], object]) -> str:
    """What to look for when the traced graph doesn't give the answers of the model, which `run`
    calls on a clip.
    """
    with suppress(Exception), redirect_stdout(sys.stderr), _Suspects(model) as suspects:
        run()
    return suspects.first or "look in forward() for randomness, or for a branch on a value"


class _Suspects(TorchFunctionMode):
    """Notes the first call that a trace can't follow."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self._model, self.first = model, ""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in _READS_VALUES:
            self._note(
                f"reads a tensor's value in Python ({name.strip('_')}), which a graph can't "
                "follow; keep it a tensor, and use torch.where for a branch"
            )
        elif _RANDOM.fullmatch(name) or (name.startswith("dropout") and kwargs.get("training")):
            self._note(f"draws random numbers ({name}); make it do so only in training mode")
        return func(*args, **kwargs)

    def _note(self, fault: str) -> None:
        if not self.first:
            frames = (frame for frame, _ in walk_stack(inspect.currentframe()))
            path = _running_layer(frames, self._model) or ""
            self.first = f"{_described(self._model, path)} {fault}"


def _running_layer(innermost_first: Iterable[FrameType], model: nn.Module) -> str | None:
    paths = {id(layer): path for path, layer in model.named_modules()}
    owners = (id(frame.f_locals.get("self")) for frame in innermost_first)
    return next((paths[owner] for owner in owners if owner in paths), None)


def _path_of_scope(scope: str, model: nn.Module) -> str:
    """A trace's scope lists the layers that were running, each by its class and the end of its
    path, as in `Net::module/Block::blocks.0/Linear::fc`.
    """
    ends = [part.rpartition("::")[2] for part in scope.split("/")]

    def named_in_scope(path: str) -> int:
        return sum(f".{end}." in f".module.{path}." for end in ends)

    paths = [
        path for path, _ in model.named_modules() if f".module.{path}".endswith(f".{ends[-1]}")
    ]
    return max(paths, key=named_in_scope, default="")


def _described(model: nn.Module, path: str) -> str:
    kind = type(dict(model.named_modules())[path]).__name__
    return f"the layer '{path}' ({kind})" if path else f"{kind}.forward()"
