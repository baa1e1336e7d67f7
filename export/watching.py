"""Running a graph on ONNX Runtime to look at the tensors inside it."""

import math
from collections.abc import Iterable, Iterator
from copy import deepcopy

import numpy as np
import onnx
from onnx import TensorProto, helper

from cabinbench.core.model.description import ModelCard
from cabinbench.core.protocols import Clip, Logits
from cabinbench.export.graphs import attributes_of, element_types, precision_of
from cabinbench.export.nodes import name_of, types_of_ends
from cabinbench.export.wrapping import Chain
from cabinbench.runtime.backends.onnx_runtime import OnnxRuntimeBackend


def _backend(model: onnx.ModelProto, card: ModelCard) -> OnnxRuntimeBackend:
    return OnnxRuntimeBackend(model.SerializeToString(), card, precision=precision_of(model))


def logits_on(model: onnx.ModelProto, card: ModelCard, clips: Iterable[Clip]) -> Iterator[Logits]:
    """Each clip's logits in turn, which may be NaN."""
    with _backend(model, card) as backend:
        for clip in clips:
            yield backend.unchecked(clip[None])[0]


def watch(
    model: onnx.ModelProto,
    card: ModelCard,
    clips: Iterable[Clip],
    names: list[str],
    added: Iterable[onnx.NodeProto] = (),
) -> Iterator[list[list[Logits]]]:
    """For each clip, the tensors `names` in each call: a streaming graph takes a clip in several.
    They may be the outputs of `added` nodes.
    """
    watched = deepcopy(model)
    watched.graph.node.extend(added)
    known = {output.name for output in model.graph.output}
    watched.graph.output.extend(
        helper.make_empty_tensor_value_info(name) for name in names if name not in known
    )
    with _backend(watched, card) as backend:
        for clip in clips:
            yield list(backend.watch(clip, names))


def largest_values(
    model: onnx.ModelProto, card: ModelCard, clips: Iterable[Clip], *types: int
) -> dict[str, float]:
    """The largest magnitude of each computed tensor of these types, in the graph's order. It is
    NaN if any value is.
    """
    found = element_types(model) | types_of_ends(model.graph)
    computed = (node for node in model.graph.node if node.op_type != "Constant")
    names = [name for node in computed for name in node.output if found.get(name) in types]
    if not names:
        return {}
    outputs, added = [], []
    for name in names:
        chain = Chain(name, f"{name}/largest")
        chain.then("Cast", to=TensorProto.FLOAT)
        sizes = chain.then("Abs")
        # A maximum may skip a NaN, and a sum never does.
        outputs += [chain.apply(total, sizes, keepdims=0) for total in ("ReduceMax", "ReduceSum")]
        added += chain.nodes
    calls = np.concatenate(list(watch(model, card, clips, outputs, added)))
    largest = np.where(np.isnan(calls[:, 1::2]), np.nan, calls[:, ::2]).max(axis=0)
    return dict(zip(names, largest.tolist(), strict=True))


def count_multiplications(model: onnx.ModelProto, card: ModelCard, clip: Clip) -> dict[str, int]:
    """Those of each convolution and matrix product, for one clip. Shape inference often loses a
    size at a Reshape, so the graph is run.
    """
    kinds = ("Conv", "ConvTranspose", "Gemm", "MatMul")
    nodes = [node for node in model.graph.node if node.op_type in kinds]
    if not nodes:
        return {}
    shapes = [
        helper.make_node("Shape", [tensor], [f"shape of {index}/{end}"])
        for index, node in enumerate(nodes)
        for end, tensor in enumerate((node.input[0], node.input[1], node.output[0]))
    ]
    (calls,) = watch(model, card, [clip], [shape.output[0] for shape in shapes], shapes)
    sizes = [list(map(int, shape)) for shape in calls[0]]
    return {
        name_of(node): len(calls) * _products(node, *sizes[3 * index : 3 * index + 3])
        for index, node in enumerate(nodes)
    }


def _products(node: onnx.NodeProto, data: list[int], weights: list[int], result: list[int]) -> int:
    if node.op_type.startswith("Conv"):
        return math.prod(result if node.op_type == "Conv" else data) * math.prod(weights[1:])
    return math.prod(result) * data[0 if attributes_of(node).get("transA") else -1]
