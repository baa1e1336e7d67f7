"""Finding, without TensorRT, the nodes that it would refuse or misread."""

from collections.abc import Iterator

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper, shape_inference

from cabinbench.core.errors import ExportError
from cabinbench.export.graphs import STANDARD, graphs_in, integer_constants, opset_of

# By major version, as in the oldest release of it that JetPack ships.
_HIGHEST_OPSET = {8: 17, 10: 20, 11: 24}
# The operators of opset 17 that the parser of TensorRT for RTX 1.7 says it doesn't support.
_UNSUPPORTED = frozenset(
    """Bernoulli BitShift Compress ConcatFromSequence ConvInteger DFT Det DynamicQuantizeLinear
    MatMulInteger MaxRoiPool MaxUnpool MelWeightMatrix Multinomial NegativeLogLikelihoodLoss
    Optional OptionalGetElement OptionalHasElement QLinearConv QLinearMatMul SequenceAt
    SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap
    SoftmaxCrossEntropyLoss SplitToSequence StringNormalizer TfIdfVectorizer Unique""".split()  # noqa: SIM905
)
_FLOATS = {TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE}
_TAKES_MIXED_FLOATS = {"Resize", "If", "Loop", "Scan", "CastLike", "Pow"}


def check_for_tensorrt(graph: bytes, version: str, *, name: str) -> None:
    """Raise for the first fault. Passing doesn't promise a build: the parser has more rules."""
    faults = list(_faults(shape_inference.infer_shapes(graph), int(version.split(".")[0])))
    if faults:
        more = f" ({len(faults) - 1} more after that)" if faults[1:] else ""
        raise ExportError(f"{name} won't work on TensorRT {version}: {faults[0]}{more}")


def _faults(model: onnx.ModelProto, major: int) -> Iterator[str]:
    bodies = list(graphs_in(model.graph))
    tensors = {tensor.name: tensor for body in bodies for tensor in body.initializer}
    types = {name: tensor.data_type for name, tensor in tensors.items()}
    for body in bodies:
        for value in (*body.input, *body.value_info):
            types[value.name] = value.type.tensor_type.elem_type
    for body in bodies:
        integers = integer_constants(model.graph) | integer_constants(body)
        for node in body.node:
            fault = _refusal(node, [types.get(name) for name in node.input], tensors)
            if major == 8:
                fault = fault or _misreading(node, integers)
            if fault:
                yield f"node '{node.name or node.output[0]}' ({node.op_type}) {fault}"
    highest = max((opset for known, opset in _HIGHEST_OPSET.items() if known <= major), default=0)
    if opset_of(model) > highest:
        yield f"it has opset {opset_of(model)}, and the highest there is {highest}"


def _refusal(
    node: onnx.NodeProto, types: list[int | None], tensors: dict[str, TensorProto]
) -> str | None:
    if node.domain not in STANDARD:
        return f"is from the domain {node.domain}, which needs a plugin"
    if node.op_type in _UNSUPPORTED:
        return "isn't supported"
    if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
        zero = tensors.get(node.input[2]) if len(node.input) > 2 else None
        if {TensorProto.UINT8, TensorProto.INT32}.intersection(types):
            return "must use int8, and leave biases in float"
        if zero is not None and numpy_helper.to_array(zero).any():
            return "must be symmetric, with a zero point of 0"
    if TensorProto.UINT8 in types and node.op_type not in ("Cast", "Identity"):
        return "takes uint8, which must be cast first"
    if len(_FLOATS.intersection(types)) > 1 and node.op_type not in _TAKES_MIXED_FLOATS:
        return "mixes float types"
    if node.op_type == "Resize" and any(a.name == "antialias" and a.i for a in node.attribute):
        return "is antialiased"
    if node.op_type == "MaxPool" and any(node.output[1:]):
        return "gives indices"
    return None


def _misreading(node: onnx.NodeProto, integers: dict[str, NDArray[np.int64]]) -> str | None:
    """What TensorRT 8.6 accepts and then computes wrongly."""
    if node.op_type.startswith("Reduce") and node.op_type != "ReduceSum" and node.input[1:]:
        return "takes its axes as an input, which would be ignored"
    sizes = (np.abs(integers[name] / 1.0) for name in node.input if name in integers)
    is_large = any((size > 2**31).any() for size in sizes)
    if is_large and node.op_type != "Slice":  # a slice's end means "all the rest"
        return "has an integer that would be clamped to 32 bits"
    return None
