"""A PyTorch layer for one node of an ONNX graph.

onnx2pytorch makes most of them. Ours stand in where its layer would give no gradient, would change
its input, or indexes in a way that PyTorch deprecates.
"""

import io
import warnings
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from functools import partial

import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from cabinbench.core.model.bundle import OPSET

WHOLE_LEVELS = "/whole levels"
"""The name of a value that is 1 for a clip of whole grey levels, and otherwise 0."""

# The inputs that onnx2pytorch builds into a layer as its weights.
_BUILT_IN = dict.fromkeys(("Conv", "ConvTranspose", "Gemm", "InstanceNormalization"), (1, 2)) | {
    "BatchNormalization": (1, 2, 3, 4),
    "GRU": (1, 2, 3, 4),
    "LSTM": (1, 2, 3, 4, 7),
    "RNN": (1, 2, 3, 4),
}
_TAKE_SIZES = ("Expand", "Pad", "ReduceSum", "Reshape", "Slice", "Split", "Squeeze", "Unsqueeze")
_IN_INTEGERS = ("QLinear", "Integer", "DynamicQuantize")


class _Function(nn.Module):
    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self._function = function

    def forward(self, *inputs: Tensor) -> Tensor:
        return self._function(*inputs)


class _WithSizes(nn.Module):
    """Keeps a layer's sizes and axes on the CPU. Reading them back from a GPU would stall it."""

    def __init__(self, layer: nn.Module, sizes: list[Tensor | None]) -> None:
        super().__init__()
        self.layer, self._sizes = layer, sizes

    def forward(self, values: Tensor) -> object:
        return self.layer(values, *self._sizes)


class _Scaled(nn.Module):
    def __init__(self, axis: int) -> None:
        super().__init__()
        self._axis = axis

    def _along_axis(self, setting: Tensor, values: Tensor) -> Tensor:
        after = values.ndim - 1 - self._axis % values.ndim if setting.numel() > 1 else 0
        return setting.float().reshape(-1, *[1] * after).squeeze(0)


class _Quantise(_Scaled):
    """Gives the integers as floats. The gradient passes straight through the rounding.

    No engine sees a clip that lies between grey levels. Such clips serve to measure the model's
    slope, which rounding would drown, so they aren't rounded.
    """

    def forward(
        self, whole: Tensor, values: Tensor, scale: Tensor, zero: Tensor | None = None
    ) -> Tensor:
        limits = torch.iinfo(torch.uint8 if zero is None else zero.dtype)
        levels = values / self._along_axis(scale, values)
        levels = levels + (levels.detach().round() - levels.detach()) * whole
        if zero is not None:
            levels = levels + self._along_axis(zero, values)
        return levels.clamp(limits.min, limits.max)


class _Dequantise(_Scaled):
    def forward(self, levels: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
        centred = levels.float() if zero is None else levels - self._along_axis(zero, levels)
        return centred * self._along_axis(scale, levels)


def _floored(values: Tensor, floor: Tensor) -> Tensor:
    """A plain maximum would hide the gradient of a confident answer."""
    return values.detach().maximum(floor) + (values - values.detach())


def _gather(values: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis %= values.ndim
    picked = values.index_select(axis, indices.flatten() % values.shape[axis])
    return picked.reshape(values.shape[:axis] + indices.shape + values.shape[axis + 1 :])


def _slice(
    values: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    for index, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        axis = index if axes is None else int(axes[index]) % values.ndim
        step = 1 if steps is None else int(steps[index])
        start, end, _ = slice(start, end, step).indices(size := values.shape[axis])
        if step < 0:  # which PyTorch's slices don't take
            values, start, end, step = values.flip(axis), size - 1 - start, size - 1 - end, -step
        values = values[(*[slice(None)] * axis, slice(start, end, step))]
    return values


def as_tensor(stored: TensorProto) -> Tensor:
    """Half precision is computed in float32, where small gradients don't vanish."""
    _refuse_external(stored)
    tensor = torch.tensor(numpy_helper.to_array(stored))
    return tensor.float() if tensor.dtype == torch.float16 else tensor


def layer_for(node: onnx.NodeProto, constants: Mapping[str, Tensor]) -> tuple[nn.Module, list[str]]:
    """The layer, and the names of the values that it takes. An empty name stands for None."""
    _check_is_safe(node)
    operator, inputs = node.op_type, list(node.input)
    while inputs and not inputs[-1]:
        inputs.pop()
    if any(mark in operator for mark in _IN_INTEGERS):
        raise NotImplementedError("it computes in integers")
    built_in = [name for i, name in enumerate(inputs) if name and i in _BUILT_IN.get(operator, ())]
    if any(name not in constants for name in built_in):
        raise NotImplementedError("its weights depend on the clip")
    layer = _own_layer(node) or _converted(node, {name: constants[name] for name in built_in})
    if built_in:
        return layer, [name for name in inputs if name and name not in built_in]
    if operator in _TAKE_SIZES and all(name in constants for name in inputs[1:] if name):
        return _WithSizes(layer, [constants.get(name) for name in inputs[1:]]), inputs[:1]
    return layer, [WHOLE_LEVELS, *inputs] if operator == "QuantizeLinear" else inputs


def _own_layer(node: onnx.NodeProto) -> nn.Module | None:
    axis = next((a.i for a in node.attribute if a.name == "axis"), int(node.op_type != "Gather"))
    match node.op_type:
        case "QuantizeLinear":
            return _Quantise(axis)
        case "DequantizeLinear":
            return _Dequantise(axis)
        case "Max" if node.name.startswith("back/"):  # the export's step from scores to logits
            return _Function(_floored)
        case "Add":
            return _Function(torch.add)
        case "Relu":
            return nn.ReLU()
        case "Concat":
            return _Function(lambda *parts: torch.cat(parts, axis))
        case "Gather":
            return _Function(partial(_gather, axis=axis))
        case "Slice":
            return _Function(_slice)
    return None


def _check_is_safe(node: onnx.NodeProto) -> None:
    """onnx2pytorch calls the PyTorch function of any name that it doesn't know, even `load`."""
    if node.domain not in ("", "ai.onnx") or not onnx.defs.has(node.op_type, OPSET):
        raise NotImplementedError("it isn't a standard operator")
    for attribute in node.attribute:
        if attribute.HasField("g"):
            raise NotImplementedError("it is a loop, or a branch on the clip's values")
        _refuse_external(attribute.t)


def _refuse_external(stored: TensorProto) -> None:
    if stored.data_location == TensorProto.EXTERNAL:
        raise NotImplementedError("it keeps a tensor in another file")


def _converted(node: onnx.NodeProto, weights: Mapping[str, Tensor]) -> nn.Module:
    from onnx2pytorch.convert.operations import convert_operations

    stored = [numpy_helper.from_array(tensor.numpy(), name) for name, tensor in weights.items()]
    alone = helper.make_graph([node], "node", [], [], stored)
    for attribute in alone.node[0].attribute:
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT16:
            attribute.i = TensorProto.FLOAT
    # A layer draws random weights before it gets its own.
    with warnings.catch_warnings(), redirect_stdout(io.StringIO()), torch.random.fork_rng([]):
        warnings.simplefilter("ignore")  # of what might differ; the check finds what does
        ((_, _, layer),) = convert_operations(alone, OPSET, enable_pruning=False)
    return layer.eval() if isinstance(layer, nn.Module) else _Function(layer)
