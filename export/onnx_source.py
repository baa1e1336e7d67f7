"""A user's own ONNX file as the source model."""

import logging
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass
from graphlib import CycleError
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from cabinbench.core.errors import EngineError, ExportError, InputError, cause_of
from cabinbench.core.model.bundle import OPSET
from cabinbench.core.model.description import ModelDescription
from cabinbench.core.model.outputs import (
    Activation,
    Head,
    Inputs,
    identify_head,
    model_inputs,
    probing_inputs,
)
from cabinbench.core.model.probes import make_probes
from cabinbench.core.model.source_section import Precision
from cabinbench.core.protocols import Clips, Logits
from cabinbench.export.batch import free_batch
from cabinbench.export.graphs import (
    graphs_in,
    is_sorted,
    opset_of,
    precision_of,
    sort_nodes,
)
from cabinbench.export.onnx_inputs import InputBatch, check_inputs
from cabinbench.export.opset import convert_opset
from cabinbench.export.source_graph import SourceGraph
from cabinbench.export.wrapping import wrap
from cabinbench.runtime.backends.onnx_runtime import open_session, run_session

_ACTIVATIONS: dict[str, Activation] = {"Softmax": "softmax", "Sigmoid": "sigmoid"}
_KEEPS_VALUES = {"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
_MAX_BYTES = 2**31 - 1  # a protobuf message
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OnnxModel:
    """A user's graph with one output, and what it takes and gives."""

    model: onnx.ModelProto
    description: ModelDescription
    head: Head
    batch: InputBatch

    @classmethod
    def examine(cls, model: onnx.ModelProto, description: ModelDescription) -> "OnnxModel":
        """Check the inputs and find the head, whose last activation may be cut out of `model`."""
        batch = check_inputs(list(model.graph.input), description)
        return cls(model, description, _find_head(model, description, batch), batch)

    def logits(self, clips: Clips) -> Logits:
        inputs = (model_inputs(clip[None], self.description.input) for clip in clips)
        outputs = _outputs(self.model, inputs, self.batch)
        return np.concatenate([self.head.logits(output[None]) for output in outputs])


def graph_from_onnx(file: Path, description: ModelDescription) -> SourceGraph:
    """Convert the file to a bundle's opset, input and output, and check the result against it.
    If no graph for any batch size passes that check, the graph takes one clip at a time.
    """
    model = read_onnx(file)
    keep_one_output(model, file)
    mend = "" if opset_of(model) == OPSET else f"; export it with opset_version={OPSET}"

    def checked(copies: int | None) -> SourceGraph:
        graph, head = deepcopy(model), theirs.head
        if theirs.batch.is_fixed and copies is None:
            free_batch(graph)
        graph = wrap(convert_opset(graph), description, head, copies)
        card = description.card_with(head.card_output)
        source = SourceGraph(graph, card, probes, known, theirs.logits, head.precise_within)
        source.check()
        return source

    try:
        theirs, probes = OnnxModel.examine(model, description), make_probes(description.clip)
        known = theirs.logits(probes)
        try:
            return checked(None)
        except EngineError:
            if theirs.batch.one_frame:
                mend = "; it takes one frame, so export it with a dynamic first axis"
                raise
            source = checked(copies := theirs.batch.copies)
    except EngineError as error:
        raise ExportError(f"{file} can't be converted: {error}{mend}") from error
    except ExportError as error:
        raise ExportError(f"{file} can't be converted: {error}") from error
    if copies > 1:
        _log.warning(
            "%s has a batch of %d clips that can't be freed, so each clip takes as long as all of "
            "them; export it for one clip",
            file,
            copies,
        )
    return source


def precision_in(file: Path) -> Precision:
    try:
        return precision_of(read_graph(file))
    except ExportError as error:
        raise InputError(f"{file}: {error}") from None


def read_graph(file: Path) -> onnx.ModelProto:
    """Read the file, but not any weights that it keeps in another file."""
    try:
        model = onnx.load(file, format="protobuf", load_external_data=False)
    except Exception as error:
        raise InputError(f"{file} is not an ONNX file: {cause_of(error)}") from None
    if not model.graph.node:
        raise InputError(f"{file} is not an ONNX file: it holds no graph")
    return model


def read_onnx(file: Path) -> onnx.ModelProto:
    """Read the file and its weights, with its nodes in order."""
    model = read_graph(file)
    try:
        onnx.load_external_data_for_model(model, str(file.parent))
    except Exception as error:
        raise InputError(
            f"{file} keeps its weights in an external data file that can't be read; "
            f"put it beside the ONNX file: {cause_of(error)}"
        ) from None
    if sum(len(tensor.raw_data) for tensor in model.graph.initializer) > _MAX_BYTES:
        raise InputError(f"{file} has over 2 GB of weights, which is the limit for a bundle")
    # Older exporters list the weights as inputs too.
    weights = {tensor.name for tensor in model.graph.initializer}
    for value in [value for value in model.graph.input if value.name in weights]:
        model.graph.input.remove(value)
    try:
        # Sorting copies a graph's nodes, so the graphs inside them go first.
        for body in reversed(list(graphs_in(model.graph))):
            if not is_sorted(body):  # as ONNX Runtime's float16 converter leaves it
                sort_nodes(body)
    except CycleError:
        raise InputError(f"{file} has nodes that feed each other; export it again") from None
    # Newer IR versions only add types, and a runtime refuses one that it doesn't know.
    model.ir_version = min(max(model.ir_version, 4), 10)
    return model


def keep_one_output(model: onnx.ModelProto, file: Path) -> None:
    outputs = list(model.graph.output)
    if len(outputs) == 1:
        return
    names = [output.name for output in outputs]
    if "logits" not in names:
        raise InputError(f"{file} has the outputs {names}; keep one, or name the scores 'logits'")
    for output in outputs:
        if output.name != "logits":
            model.graph.output.remove(output)


def _find_head(model: onnx.ModelProto, description: ModelDescription, batch: InputBatch) -> Head:
    """Work out what the model gives. A last Softmax or Sigmoid is taken out of `model`, if only
    reshaping follows it.
    """
    producer = {name: node for node in model.graph.node for name in node.output}
    last = producer.get(model.graph.output[0].name)
    while last is not None and last.op_type in _KEEPS_VALUES:
        last = producer.get(last.input[0])
    values = _outputs(model, probing_inputs(description), batch)
    head = identify_head(values, _ACTIVATIONS.get(last.op_type) if last else None, description)
    if last and head.cut:
        last.op_type = "Identity"
        last.ClearField("attribute")
    return head


def _outputs(
    model: onnx.ModelProto, each_clip: Iterable[Inputs], batch: InputBatch
) -> NDArray[np.float32]:
    """The graph's answer to each clip alone, stacked."""
    session = open_session(model.SerializeToString(), half=precision_of(model) == "fp16")
    output = model.graph.output[0].name
    types = {
        value.name: helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        for value in model.graph.input
    }

    def run(inputs: Inputs) -> NDArray[np.float32]:
        pairs = zip(types.items(), inputs, strict=True)
        feed = {name: values.astype(dtype) for (name, dtype), values in pairs}
        return run_session(session, [output], feed)[0]

    return np.stack([batch.answer(inputs, run) for inputs in each_clip])
