"""Finding where an FP16 graph overflows.

ONNX Runtime works out most half-precision layers in float32, and so gives right answers where a
GPU gives infinity. Here the infinities are written into the graph.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from cabinbench.core.model.bundle import INPUT_NAME, OUTPUT_NAME
from cabinbench.core.protocols import Clip, Logits
from cabinbench.export.graphs import element_types, set_nodes
from cabinbench.export.wrapping import Chain
from cabinbench.runtime.backends.onnx_runtime import open_session, run_session

LARGEST_HALF = 65504


@dataclass(frozen=True)
class Overflow:
    node: str
    """The first whose output doesn't fit."""
    logits: Logits
    """As a GPU would give them. An overflow can be harmless, as in an attention mask."""


def find_overflow(half: onnx.ModelProto, clips: Sequence[Clip]) -> Overflow | None:
    types = element_types(half)
    makers = {
        name: node.name or name
        for node in half.graph.node
        for name in node.output
        if types.get(name) == TensorProto.FLOAT16 and node.op_type != "Constant"
    }
    if not makers:
        return None
    watched = onnx.ModelProto()
    watched.CopyFrom(half)
    outputs = []
    for name in makers:
        chain = Chain(name, f"{name}/largest")
        chain.then("Cast", to=TensorProto.FLOAT)
        chain.then("Abs")
        outputs.append(chain.then("ReduceMax", keepdims=0))
        watched.graph.node.extend(chain.nodes)
    watched.graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
    too_large = np.array(_run(watched, outputs, clips)) > LARGEST_HALF
    names = [name for index, name in enumerate(makers) if too_large[:, index].any()]
    if not names:
        return None
    answers = _run(_with_infinities(half, set(names)), [OUTPUT_NAME], clips)
    return Overflow(makers[names[0]], np.concatenate([logits for (logits,) in answers]))


def weight_too_large(model: onnx.ModelProto) -> str | None:
    """The first weight of a float32 graph that the FP16 form has to cut down."""
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Constant":
            weights[node.output[0]] = node.attribute[0].t
    floats = (name for name, tensor in weights.items() if tensor.data_type == TensorProto.FLOAT)
    return next(
        (n for n in floats if (np.abs(numpy_helper.to_array(weights[n])) > LARGEST_HALF).any()),
        None,
    )


def _with_infinities(half: onnx.ModelProto, names: set[str]) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(half)
    nodes = []
    for node in model.graph.node:
        nodes.append(node)
        for index, name in enumerate(node.output):
            if name in names:
                node.output[index] = f"{name}/finite"
                chain = Chain(node.output[index], f"{name}/overflow")
                values = chain.then("Cast", to=TensorProto.FLOAT)
                infinities = chain.then("Mul", np.array(np.inf, np.float32))
                chain.end = values
                chain.then("Abs")
                chain.then("Greater", np.array(LARGEST_HALF, np.float32))
                chain.then("Where", infinities, values)
                chain.then("Cast", to=TensorProto.FLOAT16)
                chain.nodes[-1].output[0] = name
                nodes += chain.nodes
                model.graph.initializer.extend(chain.constants)
    set_nodes(model.graph, nodes)
    return model


def _run(model: onnx.ModelProto, outputs: list[str], clips: Sequence[Clip]) -> list[list[Logits]]:
    session = open_session(model.SerializeToString(), half=True)
    return [run_session(session, outputs, {INPUT_NAME: clip[None]}) for clip in clips]
