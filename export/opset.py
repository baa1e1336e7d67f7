"""Converting a graph to the opset that every supported TensorRT reads."""

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import defs, helper, inliner, version_converter

from cabinbench.core.errors import ExportError, cause_of, some_of
from cabinbench.core.model.bundle import OPSET
from cabinbench.export.graphs import (
    STANDARD,
    element_types,
    graphs_in,
    integer_constants,
    opset_of,
    set_nodes,
)


def convert_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    """Raise or lower the model's opset to `OPSET`. It may change `model`."""
    if model.functions:
        model = inliner.inline_local_functions(model)
    original = opset_of(model)
    if original > OPSET:
        _lower(model, original)
    elif original < OPSET:
        try:
            model = version_converter.convert_version(model, OPSET)
        except RuntimeError as error:
            raise ExportError(
                f"its opset {original} can't be raised to {OPSET} ({cause_of(error, 150)}); "
                f"export it with opset_version={OPSET}"
            ) from None
    return model


def _lower(model: onnx.ModelProto, original: int) -> None:
    """ONNX's own converter has no way down for most operators, though few of them changed more
    than the types they accept. Those that did are rewritten here, or refused.
    """
    stuck = set()
    has_gelu = any(node.op_type == "Gelu" for node in model.graph.node)
    types = element_types(model) if has_gelu else {}
    for graph in graphs_in(model.graph):
        constants = integer_constants(model.graph) | integer_constants(graph)
        nodes = []
        for node in graph.node:
            for part in _expand_gelu(node, types) if node.op_type == "Gelu" else [node]:
                if part.domain in STANDARD:
                    _rewrite_for_opset(part, constants, original)
                    if not _fits_opset(part):
                        stuck.add(part.op_type)
                nodes.append(part)
        set_nodes(graph, nodes)
    if stuck:
        raise ExportError(
            f"it has opset {original}, and its {some_of(sorted(stuck))} can't be expressed in "
            f"opset {OPSET}; export it with opset_version={OPSET} and dynamo=False"
        )
    for entry in model.opset_import:
        if entry.domain in STANDARD:
            entry.version = OPSET


def _rewrite_for_opset(
    node: onnx.NodeProto, constants: dict[str, NDArray[np.int64]], original: int
) -> None:
    if not defs.has(node.op_type, OPSET):
        return
    old, new = defs.get_schema(node.op_type, OPSET), defs.get_schema(node.op_type, original)
    is_reduction = node.op_type.startswith("Reduce") and "axes" in old.attributes
    if is_reduction and len(node.input) > 1 and node.input[1] in constants:
        axes = constants[node.input.pop()].reshape(-1).tolist()
        if axes:
            node.attribute.append(helper.make_attribute("axes", axes))
            _remove_attribute(node, "noop_with_empty_axes")
    if node.op_type == "Split":  # without sizes, opset 17 splits evenly too
        _remove_attribute(node, "num_outputs")
    for attribute in list(node.attribute):
        if attribute.name in new.attributes and attribute.name not in old.attributes:
            default = new.attributes[attribute.name].default_value
            value = helper.get_attribute_value(attribute)
            no_dilation = attribute.name == "dilations" and set(value) == {1}
            if no_dilation or (default.name and value == helper.get_attribute_value(default)):
                node.attribute.remove(attribute)
    while node.input and not node.input[-1]:
        node.input.pop()


def _fits_opset(node: onnx.NodeProto) -> bool:
    if not defs.has(node.op_type, OPSET):
        return False
    schema = defs.get_schema(node.op_type, OPSET)
    known = all(attribute.name in schema.attributes for attribute in node.attribute)
    return known and len(node.input) <= schema.max_input


def _remove_attribute(node: onnx.NodeProto, name: str) -> None:
    for attribute in [attribute for attribute in node.attribute if attribute.name == name]:
        node.attribute.remove(attribute)


def _expand_gelu(gelu: onnx.NodeProto, types: dict[str, int]) -> list[onnx.NodeProto]:
    """x * (1 + gate(x)) / 2, where the gate is erf or its tanh approximation."""
    nodes: list[onnx.NodeProto] = []
    element = types.get(gelu.input[0]) or types.get(gelu.output[0]) or onnx.TensorProto.FLOAT

    def apply(operator: str, *inputs: str | float) -> str:
        names = [value if isinstance(value, str) else constant(value) for value in inputs]
        nodes.append(helper.make_node(operator, names, [f"{gelu.output[0]}/{len(nodes)}"]))
        return str(nodes[-1].output[0])

    def constant(value: float) -> str:
        name = apply("Constant")
        number = helper.make_tensor(name, element, [], [value])
        nodes[-1].attribute.append(helper.make_attribute("value", number))
        return name

    x = gelu.input[0]
    if any(attribute.s == b"tanh" for attribute in gelu.attribute):
        cubic = apply("Mul", apply("Mul", apply("Mul", x, x), x), 0.044715)
        gate = apply("Tanh", apply("Mul", apply("Add", x, cubic), 0.7978845608))
    else:
        gate = apply("Erf", apply("Mul", x, 0.7071067812))
    apply("Mul", apply("Mul", x, 0.5), apply("Add", gate, 1.0))
    nodes[-1].output[0] = gelu.output[0]
    return nodes
