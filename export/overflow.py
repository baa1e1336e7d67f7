"""Finding where an FP16 graph overflows.

ONNX Runtime works out most half-precision layers in float32, and so gives right answers where a
GPU gives infinity. Here the infinities are written into the graph.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from cabinbench.core.model.bundle import INPUT_NAME, OUTPUT_NAME
from cabinbench.core.protocols import Clip, Logits
from cabinbench.export.graphs import constant_tensors, element_types, set_nodes
from cabinbench.export.wrapping import Chain
from cabinbench.runtime.backends.onnx_runtime import open_session, run_session

LARGEST_HALF = 65504


@dataclass(frozen=True)
class Overflow:
    node: str
    """The first node whose output is too large."""
    logits: Logits
    """What a GPU would answer. An overflow can be harmless, as in an attention mask."""


def find_overflow(half: onnx.ModelProto, clips: Sequence[Clip]) -> Overflow | None:
    """Run the clips, and watch every FP16 tensor for a value past `LARGEST_HALF`."""
    types = element_types(half)
    makers = {
        name: node.name or name
        for node in half.graph.node
        for name in node.output
        if types.get(name) == TensorProto.FLOAT16 and node.op_type != "Constant"
    }
    if not makers:
        return None
    watched = deepcopy(half)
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
    for name, tensor in constant_tensors(model.graph).items():
        is_float = tensor.data_type == TensorProto.FLOAT
        if is_float and (np.abs(numpy_helper.to_array(tensor)) > LARGEST_HALF).any():
            return name
    return None


def _with_infinities(half: onnx.ModelProto, names: set[str]) -> onnx.ModelProto:
    model = deepcopy(half)
    nodes = []
    for node in model.graph.node:
        nodes.append(node)
        for index, name in enumerate(node.output):
            if name in names:
                node.output[index] = f"{name}/finite"
                chain = Chain(node.output[index], f"{name}/overflow")
                values = chain.then("Cast", to=TensorProto.FLOAT)
                infinities = chain.then("Mul", np.array(np.inf, np.float32))
                chain.apply("Abs", values)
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
