"""Adding nodes before and after a model, so that it takes uint8 clips and gives logits."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, compose, helper, numpy_helper

from cabinbench.core.model.bundle import INPUT_NAME, OUTPUT_NAME, is_state
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.description import ModelCard, ModelDescription
from cabinbench.core.model.input_format import LUMA, InputFormat
from cabinbench.core.model.outputs import PROBABILITY_FLOOR, Head
from cabinbench.core.model.step_logits import StepLayout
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


def wrap(
    model: onnx.ModelProto, description: ModelDescription, head: Head, copies: int | None = None
) -> onnx.ModelProto:
    """`model` takes the source's normalised inputs; `head` says what it gives.

    With `copies`, its batch is fixed at that many clips. The result then takes just one clip, and
    fills the batch with it. A streaming model's states pass through, under their own names.
    """
    # Without this map, onnx leaves the old names of weights in the bodies of loops and branches.
    weights = {tensor.name: f"model/{tensor.name}" for tensor in model.graph.initializer}
    inner = compose.add_prefix_graph(model.graph, "model/", name_map=weights)
    read, written = (
        [value for value in values if is_state(value.name)]
        for values in (model.graph.input, model.graph.output)
    )
    pathways = inner.input[: len(inner.input) - len(read)]
    front = _front(description.input, description.clip, pathways, copies or 1)
    back = _back(inner.output[0].name, head, len(description.labels), copies or 1)
    back.nodes[-1].output[0] = OUTPUT_NAME

    states_in = (_identity(value.name, f"model/{value.name}") for value in read)
    states_out = (_identity(f"model/{value.name}", value.name) for value in written)
    nodes = [*front.nodes, *states_in, *inner.node, *back.nodes, *states_out]
    graph = bundle_graph(nodes, description, one_at_a_time=copies is not None)
    graph.input.extend(read)
    graph.output.extend(written)
    graph.initializer.extend((*front.constants, *inner.initializer, *back.constants))
    drop_unused(graph)
    _drop_notes(graph)
    domains = {node.domain for body in graphs_in(graph) for node in body.node} | {*STANDARD}
    opsets = [entry for entry in model.opset_import if entry.domain in domains]
    return helper.make_model(
        graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="cabinbench"
    )


def bundle_graph(
    nodes: list[onnx.NodeProto], card: ModelCard, *, one_at_a_time: bool = False
) -> onnx.GraphProto:
    """A graph of these nodes, with the input and the output that every bundle's graph has."""
    batch, classes = 1 if one_at_a_time else "batch", len(card.labels)
    clips = helper.make_tensor_value_info(INPUT_NAME, TensorProto.UINT8, [batch, *card.clip.dims])
    logits = helper.make_tensor_value_info(OUTPUT_NAME, TensorProto.FLOAT, [batch, classes])
    return helper.make_graph(nodes, "cabinbench", [clips], [logits])


def _front(
    form: InputFormat, clip: ClipShape, inputs: Sequence[onnx.ValueInfoProto], copies: int
) -> Chain:
    """`InputFormat.split` and `normalise` as nodes, which end in the model's `inputs`."""
    chain = Chain(INPUT_NAME, "front")
    chain.then("Cast", to=TensorProto.FLOAT)  # TensorRT takes uint8 into a Cast and nothing else
    # A whole row at a time: ONNX Runtime is ten times slower on three values at a time.
    rows = clip.width, 1
    if form.is_grey:
        chain.then("Mul", np.tile(np.array(LUMA, np.float32), rows))
        chain.then("ReduceSum", _integers(4))
    for operator, by_channel in zip(("Sub", "Mul"), form.offset_and_scale(), strict=True):
        rgb = by_channel.ravel()[:: -1 if form.channels == "bgr" else 1]
        chain.then(operator, np.tile(rgb, rows))
    if copies > 1:
        chain.then("Concat", *[chain.end] * (copies - 1), axis=0)
    normalised, pathways = chain.end, form.frames_of_pathways(clip.frames)
    for value, frames, shape in zip(inputs, pathways, form.shapes(clip), strict=True):
        chain.end = normalised
        if len(frames) < clip.frames:
            chain.then("Gather", _integers(*frames), axis=1)
        _arrange(chain, form, shape)
        if (element_type := value.type.tensor_type.elem_type) != TensorProto.FLOAT:
            chain.then("Cast", to=element_type)
        if form.pathways:  # the last node may be one that the other pathways read too
            chain.then("Identity")
        chain.nodes[-1].output[0] = value.name
    return chain


def _arrange(chain: Chain, form: InputFormat, shape: tuple[int, ...]) -> None:
    """From (N, T, H, W, C) to the model's layout, in which one clip has `shape`."""
    if list(form.axes) != sorted(form.axes):
        chain.then("Transpose", perm=form.axes)
    if form.channels == "bgr":
        chain.then("Gather", _integers(2, 1, 0), axis=form.axes.index(4))
    if set(form.groups) != set("NTHWC"):
        any_batch = (-1 if axis == form.batch_axis else n for axis, n in enumerate(shape))
        chain.then("Reshape", _integers(*any_batch))


def _back(output: str, head: Head, classes: int, copies: int) -> Chain:
    """`Head.logits` as nodes."""
    chain = Chain(output, "back")
    chain.then("Cast", to=TensorProto.FLOAT)
    if head.steps:
        _pool(chain, head.steps)
    else:
        chain.then("Reshape", _integers(-1, 1 if head.single else classes))
    values = chain.then("Gather", _integers(0), axis=0) if copies > 1 else chain.end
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


def _pool(chain: Chain, steps: StepLayout) -> None:
    """`StepLayout.pool` as nodes."""
    chain.then("Reshape", _integers(*steps.any_batch))
    chain.then("Transpose", perm=steps.order)
    chain.then("Reshape", _integers(-1, steps.count, steps.width))
    if steps.over_time == "last":
        chain.then("Gather", np.array(steps.count - 1, np.int64), axis=1)
    else:
        operator = "ReduceMean" if steps.over_time == "mean" else "ReduceMax"
        chain.then(operator, axes=[1], keepdims=0)


def _identity(source: str, result: str) -> onnx.NodeProto:
    return helper.make_node("Identity", [source], [result], f"state/{result}")


def _integers(*values: int) -> NDArray[np.int64]:
    return np.array(values, np.int64)


def _drop_notes(graph: onnx.GraphProto) -> None:
    """Exporters note source lines and paths on each node; a bundle holds no code."""
    for body in graphs_in(graph):
        body.ClearField("value_info")
        for item in (*body.node, *body.initializer):
            item.ClearField("doc_string")
            item.ClearField("metadata_props")
