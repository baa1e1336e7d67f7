"""Reading and tidying ONNX graphs."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper, shape_inference

from cabinbench.core.errors import EngineError, ExportError, cause_of
from cabinbench.core.model.source_section import Precision

STANDARD = ("", "ai.onnx")
"""The two names of the standard operators' domain."""
# In the names of the standard's quantised operators, and of ONNX Runtime's own.
_INT8_MARKS = ("quantize", "qlinear", "integer", "qgemm", "qattention", "qordered")
_OTHER_TYPES = ("BFLOAT16", "FLOAT8", "FLOAT4", "INT4", "UINT4", "INT2", "UINT2")


def dims_of(value: onnx.ValueInfoProto) -> list[int | None]:
    """A tensor's shape, with None for each size that isn't fixed."""
    shape = value.type.tensor_type.shape
    return [dim.dim_value if dim.dim_value > 0 else None for dim in shape.dim]


def element_types(model: onnx.ModelProto) -> dict[str, int]:
    """The type of each tensor between two nodes, by name."""
    inferred = shape_inference.infer_shapes(model).graph
    return {value.name: value.type.tensor_type.elem_type for value in inferred.value_info}


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def precision_of(model: onnx.ModelProto) -> Precision:
    """The lowest precision that any layer or weight has."""
    bodies = list(graphs_in(model.graph))
    nodes = [node for body in (*bodies, *model.functions) for node in body.node]
    attributes = [attribute for node in nodes for attribute in node.attribute]
    types = {tensor.data_type for body in bodies for tensor in body.initializer}
    types |= {attribute.t.data_type for attribute in attributes if attribute.HasField("t")}
    types |= {attribute.i for attribute in attributes if attribute.name == "to"}
    types |= {value.type.tensor_type.elem_type for value in model.graph.input}
    operators = {node.op_type.lower() for node in nodes}
    names = {name for name, number in TensorProto.DataType.items() if number in types}
    others = sorted(name.lower() for name in names if name.startswith(_OTHER_TYPES))
    if others or "matmulnbits" in operators:
        raise ExportError(
            f"it holds {others[0] if others else 'block-quantised'} values; "
            "give a graph in fp32, fp16 or int8"
        )
    if any(mark in operator for operator in operators for mark in _INT8_MARKS):
        return "int8"
    return "fp16" if TensorProto.FLOAT16 in types else "fp32"


def opset_of(model: onnx.ModelProto) -> int:
    return max(int(entry.version) for entry in model.opset_import if entry.domain in STANDARD)


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph, and the bodies of its branches and loops."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def constant_tensors(graph: onnx.GraphProto) -> dict[str, TensorProto]:
    """The graph's weights and the values of its Constant nodes, by name."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            tensors[node.output[0]] = node.attribute[0].t
    return tensors


def integer_constants(graph: onnx.GraphProto) -> dict[str, NDArray[np.int64]]:
    """The shapes and axes that the graph states outright, by name."""
    found = {}
    for name, tensor in constant_tensors(graph).items():
        if tensor.data_type == TensorProto.INT64:
            found[name] = numpy_helper.to_array(tensor)
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value_ints":
            found[node.output[0]] = np.array(node.attribute[0].ints, np.int64)
    return found


def names_read_by(node: onnx.NodeProto) -> set[str]:
    """The node's inputs, and those of the nodes in its branches and loops."""
    bodies = (body for a in node.attribute if a.HasField("g") for body in graphs_in(a.g))
    return set(node.input).union(*(inner.input for body in bodies for inner in body.node)) - {""}


def set_nodes(graph: onnx.GraphProto, nodes: Iterable[onnx.NodeProto]) -> None:
    """Replace the graph's nodes with `nodes`, which may include its own."""
    copies = [deepcopy(node) for node in nodes]
    graph.ClearField("node")
    graph.node.extend(copies)


def drop_unused(graph: onnx.GraphProto) -> None:
    """Remove the nodes and weights that no output depends on."""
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


def is_sorted(graph: onnx.GraphProto) -> bool:
    to_come = {name for node in graph.node for name in node.output}
    for node in graph.node:
        if not to_come.isdisjoint(names_read_by(node)):
            return False
        to_come.difference_update(node.output)
    return True


def serialise(model: onnx.ModelProto) -> bytes:
    """The file's content. Raises `EngineError` unless it is valid ONNX."""
    try:
        content: bytes = model.SerializeToString()
        onnx.checker.check_model(content)
    except Exception as error:  # the checker's own errors, and protobuf's past 2 GB
        raise EngineError(f"the graph isn't valid ONNX: {cause_of(error)}") from error
    return content
