"""Small look-ups in ONNX graphs."""

from collections.abc import Iterable, Iterator
from graphlib import TopologicalSorter

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper, shape_inference

from cabinbench.core.errors import EngineError, cause_of

STANDARD = ("", "ai.onnx")
"""The two names of the standard operators' domain."""


def dims_of(value: onnx.ValueInfoProto) -> list[int | None]:
    """None stands for a size that isn't fixed."""
    shape = value.type.tensor_type.shape
    return [dim.dim_value if dim.dim_value > 0 else None for dim in shape.dim]


def element_types(model: onnx.ModelProto) -> dict[str, int]:
    """Of the tensors between nodes, by name."""
    inferred = shape_inference.infer_shapes(model).graph
    return {value.name: value.type.tensor_type.elem_type for value in inferred.value_info}


def opset_of(model: onnx.ModelProto) -> int:
    return max(int(entry.version) for entry in model.opset_import if entry.domain in STANDARD)


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph, and the bodies of its branches and loops."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def integer_constants(graph: onnx.GraphProto) -> dict[str, NDArray[np.int64]]:
    """The shapes and axes that the graph states outright, by name."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    found = {}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            tensors[node.output[0]] = node.attribute[0].t
        elif node.op_type == "Constant" and node.attribute[0].name == "value_ints":
            found[node.output[0]] = np.array(node.attribute[0].ints, np.int64)
    for name, tensor in tensors.items():
        if tensor.data_type == onnx.TensorProto.INT64:
            found[name] = numpy_helper.to_array(tensor)
    return found


def names_read_by(node: onnx.NodeProto) -> set[str]:
    """Its inputs, and those of the nodes in its branches and loops."""
    bodies = (body for a in node.attribute if a.HasField("g") for body in graphs_in(a.g))
    return set(node.input).union(*(inner.input for body in bodies for inner in body.node)) - {""}


def set_nodes(graph: onnx.GraphProto, nodes: Iterable[onnx.NodeProto]) -> None:
    """`nodes` may include the graph's own."""
    copies = [onnx.NodeProto.FromString(node.SerializeToString()) for node in nodes]
    graph.ClearField("node")
    graph.node.extend(copies)


def drop_unused(graph: onnx.GraphProto) -> None:
    """The nodes and weights that no output depends on."""
    wanted = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        if wanted.intersection(graph.node[index].output):
            wanted |= names_read_by(graph.node[index])
        else:
            del graph.node[index]
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in wanted:
            del graph.initializer[index]


def sort_nodes(graph: onnx.GraphProto) -> None:
    """Put each node after those that it reads from."""
    nodes = list(graph.node)
    maker = {name: index for index, node in enumerate(nodes) for name in node.output}
    needs = {
        index: sorted(maker[name] for name in names_read_by(node) if name in maker)
        for index, node in enumerate(nodes)
    }
    set_nodes(graph, (nodes[index] for index in TopologicalSorter(needs).static_order()))


def serialise(model: onnx.ModelProto) -> bytes:
    """The file's content. Raises `EngineError` unless it is valid ONNX."""
    try:
        content: bytes = model.SerializeToString()
        onnx.checker.check_model(content)
    except Exception as error:  # the checker's own errors, and protobuf's past 2 GB
        raise EngineError(f"the graph isn't valid ONNX: {cause_of(error)}") from error
    return content
