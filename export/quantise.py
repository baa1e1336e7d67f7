"""The INT8 form of a graph: Q/DQ pairs where TensorRT wants them, calibrated on real clips."""

import math
from copy import deepcopy
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from cabinbench.core.errors import ExportError
from cabinbench.core.model.description import ModelCard
from cabinbench.core.progress import Progress
from cabinbench.core.protocols import Clips
from cabinbench.export.graphs import attributes_of, names_read_by, set_nodes
from cabinbench.export.residuals import residual_inputs
from cabinbench.export.watching import watch

CLIPPED_SHARE = 1e-4
"""The share of a tensor's values that is clipped. Outliers would waste most of the 255 levels."""


def to_int8(
    model: onnx.ModelProto, clips: Clips, progress: Progress, card: ModelCard
) -> onnx.ModelProto:
    """Quantise with symmetric ranges. Each layer's input and each residual has one range, and
    weights have one for each output channel.
    """
    quantised = deepcopy(model)
    graph = quantised.graph
    weights = _weights_by_name(graph)
    nodes = [(node, _channel_axis(node, weights)) for node in graph.node]
    # For each node that gets an INT8 input, by its index, which of its inputs that is.
    slots = {index: 0 for index, (_, axis) in enumerate(nodes) if axis is not None}
    if not slots:
        raise ExportError("it has no convolution or linear layer to quantise to int8")
    slots |= residual_inputs(graph, set(slots))
    inputs = list({graph.node[index].input[slot]: None for index, slot in slots.items()})
    ranges = _calibrate(model, card, inputs, clips, progress)

    placed: list[onnx.NodeProto] = []
    for index, (node, axis) in enumerate(nodes):
        if index in slots:
            data = node.input[slots[index]]
            if data in ranges:  # layers that read the same tensor share its pair
                placed += _qdq_pair(graph, data, f"{data}/int8", np.array(ranges.pop(data)))
            node.input[slots[index]] = f"{data}/int8"
        if axis is not None:
            kernel = numpy_helper.to_array(weights[node.input[1]])
            largest = np.abs(np.moveaxis(kernel, axis, 0)).reshape(kernel.shape[axis], -1).max(1)
            source, node.input[1] = weights[node.input[1]].name, f"weights/{index}/int8"
            placed += _qdq_pair(graph, source, node.input[1], largest, axis=axis)
        placed.append(node)
    used = {output.name for output in graph.output}.union(*map(names_read_by, placed))
    set_nodes(graph, (n for n in placed if n.op_type != "Identity" or n.output[0] in used))
    return quantised


def _weights_by_name(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    weights = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:  # exporters store equal weights once, and copy them with Identity
        if node.op_type == "Identity" and node.input[0] in weights:
            weights[node.output[0]] = weights[node.input[0]]
    return weights


def _channel_axis(node: onnx.NodeProto, weights: dict[str, onnx.TensorProto]) -> int | None:
    """The axis of the weights' output channels, or None if the node stays in float."""
    kernel = weights.get(node.input[1]) if len(node.input) > 1 else None
    if kernel is None or kernel.data_type != onnx.TensorProto.FLOAT:
        return None
    attributes = attributes_of(node)
    if node.op_type == "Conv":
        # A depthwise layer's channels differ too widely in range to share one input scale.
        return None if attributes.get("group", 1) > 1 and kernel.dims[1] == 1 else 0
    if node.op_type in ("Gemm", "MatMul") and len(kernel.dims) == 2:
        return 0 if attributes.get("transB") else 1
    return None


def _calibrate(
    model: onnx.ModelProto, card: ModelCard, names: list[str], clips: Clips, progress: Progress
) -> dict[str, float]:
    """For each tensor, the magnitude that all but `CLIPPED_SHARE` of its values stay within."""
    largest = {name: np.empty(0, np.float32) for name in names}
    for calls in watch(model, card, progress(list(clips), "Calibrating"), names):
        for name, *steps in zip(names, *calls, strict=True):
            values = np.abs(np.concatenate(steps, axis=None))
            keep = math.ceil(CLIPPED_SHARE * values.size * len(clips))
            pooled = np.concatenate([largest[name], values])
            largest[name] = np.partition(pooled, -min(keep, len(pooled)))[-keep:].copy()
    # A tensor that is nearly all zeros keeps its whole range.
    return {name: float(values.min() or values.max()) for name, values in largest.items()}


def _qdq_pair(
    graph: onnx.GraphProto, source: str, result: str, ranges: NDArray[Any], **attributes: Any
) -> list[onnx.NodeProto]:
    scale = np.asarray(np.maximum(ranges, 1e-6) / 127, np.float32)
    settings = [f"{result}/scale", f"{result}/zero"]
    graph.initializer.append(numpy_helper.from_array(scale, settings[0]))
    graph.initializer.append(numpy_helper.from_array(np.zeros(scale.shape, np.int8), settings[1]))
    steps = ("QuantizeLinear", source, f"{result}/q"), ("DequantizeLinear", f"{result}/q", result)
    return [
        helper.make_node(operator, [start, *settings], [end], end, **attributes)
        for operator, start, end in steps
    ]
