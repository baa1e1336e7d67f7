"""Adding nodes before and after a model, so that it takes uint8 clips and gives logits."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, compose, helper, numpy_helper

from cabinbench.core.model.bundle import INPUT_NAME, OUTPUT_NAME
from cabinbench.core.model.description import ModelCard, ModelDescription
from cabinbench.core.model.input_format import InputFormat
from cabinbench.core.model.outputs import PROBABILITY_FLOOR, Head
from cabinbench.export.graphs import STANDARD, drop_unused, graphs_in

IR_VERSION = 8


class Chain:
    """Builds a sequence of nodes. Each takes the output of the one before, which is `end`."""

    def __init__(self, start: str, prefix: str) -> None:
        self.end, self._prefix = start, prefix
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def then(self, operator: str, *others: str | NDArray[Any], **attributes: Any) -> str:
        """Add a node, and return the name of its output. `others` are its further inputs."""
        name = f"{self._prefix}/{len(self.nodes)}_{operator}"
        inputs = [self.end]
        for index, other in enumerate(others):
            if not isinstance(other, str):
                self.constants.append(numpy_helper.from_array(other, f"{name}/{index}"))
            inputs.append(other if isinstance(other, str) else f"{name}/{index}")
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        self.end = name
        return name

    def apply(self, operator: str, first: str, *others: str | NDArray[Any], **attrs: Any) -> str:
        """Add a node as `then` does, but on the tensor `first`."""
        self.end = first
        return self.then(operator, *others, **attrs)


def wrap(model: onnx.ModelProto, description: ModelDescription, head: Head) -> onnx.ModelProto:
    """`model` takes the source's normalised input; `head` says what it gives."""
    # Without this map, onnx leaves the old names of weights in the bodies of loops and branches.
    weights = {tensor.name: f"model/{tensor.name}" for tensor in model.graph.initializer}
    inner = compose.add_prefix_graph(model.graph, "model/", name_map=weights)
    input_type = inner.input[0].type.tensor_type.elem_type
    front = _front(description.input, description.clip.width, input_type)
    front.nodes[-1].output[0] = inner.input[0].name
    back = _back(inner.output[0].name, head, len(description.labels))
    back.nodes[-1].output[0] = OUTPUT_NAME

    graph = bundle_graph([*front.nodes, *inner.node, *back.nodes], description)
    graph.initializer.extend((*front.constants, *inner.initializer, *back.constants))
    drop_unused(graph)
    _drop_notes(graph)
    domains = {node.domain for body in graphs_in(graph) for node in body.node} | {*STANDARD}
    opsets = [entry for entry in model.opset_import if entry.domain in domains]
    return helper.make_model(
        graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="cabinbench"
    )


def bundle_graph(nodes: list[onnx.NodeProto], card: ModelCard) -> onnx.GraphProto:
    """A graph of these nodes, with the input and the output that every bundle's graph has."""
    clips = helper.make_tensor_value_info(INPUT_NAME, TensorProto.UINT8, ["batch", *card.clip.dims])
    classes = len(card.labels)
    logits = helper.make_tensor_value_info(OUTPUT_NAME, TensorProto.FLOAT, ["batch", classes])
    return helper.make_graph(nodes, "cabinbench", [clips], [logits])


def _front(form: InputFormat, width: int, element_type: int) -> Chain:
    """`InputFormat.normalise` as nodes."""
    chain = Chain(INPUT_NAME, "front")
    chain.then("Cast", to=TensorProto.FLOAT)  # TensorRT takes uint8 into a Cast and nothing else
    for operator, by_channel in zip(("Sub", "Mul"), form.offset_and_scale(), strict=True):
        rgb = by_channel.ravel()[:: -1 if form.channels == "bgr" else 1]
        # A whole row at a time: ONNX Runtime is ten times slower on three values at a time.
        chain.then(operator, np.tile(rgb, (width, 1)))
    if form.layout != "NTHWC":
        chain.then("Transpose", perm=form.axes)
    if form.channels == "bgr":
        chain.then("Gather", np.array([2, 1, 0], np.int64), axis=form.layout.index("C"))
    if element_type != TensorProto.FLOAT:
        chain.then("Cast", to=element_type)
    return chain


def _back(output: str, head: Head, classes: int) -> Chain:
    """`Head.logits` as nodes."""
    chain = Chain(output, "back")
    chain.then("Cast", to=TensorProto.FLOAT)
    values = chain.then("Reshape", np.array([-1, 1 if head.single else classes], np.int64))
    if head.to_invert:
        floor = np.array(PROBABILITY_FLOOR[head.to_invert], np.float32)
        rest = None
        if head.kind == "sigmoid":
            chain.then("Neg")
            chain.then("Add", np.array(1, np.float32))
            chain.then("Max", floor)
            rest = chain.then("Log")
        chain.apply("Max", values, floor)
        chain.then("Log")
        if rest:
            chain.then("Sub", rest)
    if head.single:
        chain.then("Mul", np.array([0, 1], np.float32))
    return chain


def _drop_notes(graph: onnx.GraphProto) -> None:
    """Exporters note source lines and paths on each node; a bundle holds no code."""
    for body in graphs_in(graph):
        body.ClearField("value_info")
        for item in (*body.node, *body.initializer):
            item.ClearField("doc_string")
            item.ClearField("metadata_props")
