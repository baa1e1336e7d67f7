"""Finding where an FP16 graph overflows.

ONNX Runtime works out most half-precision layers in float32, and so gives right answers where a
GPU gives infinity. Here the infinities are written into the graph.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from cabinbench.core.model.description import ModelCard
from cabinbench.core.protocols import Clip, Logits
from cabinbench.export.graphs import constant_tensors, set_nodes
from cabinbench.export.nodes import makers_of, name_of
from cabinbench.export.watching import largest_values, logits_on
from cabinbench.export.wrapping import Chain

LARGEST_HALF = 65504


@dataclass(frozen=True)
class Overflow:
    node: str
    """The first node whose output is too large."""
    graph: onnx.ModelProto
    """The graph with its infinities."""
    logits: Logits
    """What a GPU would answer. An overflow can be harmless, as in an attention mask."""


def find_overflow(half: onnx.ModelProto, clips: Sequence[Clip], card: ModelCard) -> Overflow | None:
    """Run the clips, and watch every FP16 tensor for a value past `LARGEST_HALF`."""
    sizes = largest_values(half, card, clips, TensorProto.FLOAT16)
    names = [name for name, size in sizes.items() if size > LARGEST_HALF]
    if not names:
        return None
    graph = _with_infinities(half, set(names))
    logits = np.stack(list(logits_on(graph, card, clips)))
    return Overflow(name_of(makers_of(half.graph)[names[0]]), graph, logits)


def largest_weights(model: onnx.ModelProto) -> dict[str, float]:
    """The largest magnitude of each float32 weight or constant."""
    return {
        name: float(np.abs(numpy_helper.to_array(tensor)).max(initial=0))
        for name, tensor in constant_tensors(model.graph).items()
        if tensor.data_type == TensorProto.FLOAT
    }


def weight_too_large(model: onnx.ModelProto) -> str | None:
    """The first weight of a float32 graph that the FP16 form has to cut down."""
    return next((n for n, size in largest_weights(model).items() if size > LARGEST_HALF), None)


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
