"""A user's own ONNX file as the source model."""

from collections.abc import Iterable
from copy import deepcopy
from graphlib import CycleError
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from cabinbench.core.errors import EngineError, ExportError, InputError, cause_of
from cabinbench.core.model.bundle import OPSET
from cabinbench.core.model.description import ModelDescription
from cabinbench.core.model.outputs import (
    Activation,
    Head,
    identify_head,
    model_input,
    probing_inputs,
)
from cabinbench.core.model.probes import make_probes
from cabinbench.core.model.source_section import Precision
from cabinbench.core.protocols import Clips, Logits
from cabinbench.export.batch import free_batch
from cabinbench.export.graphs import (
    dims_of,
    graphs_in,
    is_sorted,
    opset_of,
    precision_of,
    sort_nodes,
)
from cabinbench.export.opset import convert_opset
from cabinbench.export.source_graph import SourceGraph
from cabinbench.export.wrapping import wrap
from cabinbench.runtime.backends.onnx_runtime import open_session, run_session

_ACTIVATIONS: dict[str, Activation] = {"Softmax": "softmax", "Sigmoid": "sigmoid"}
_KEEPS_VALUES = {"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
_MAX_BYTES = 2**31 - 1  # a protobuf message


def graph_from_onnx(file: Path, description: ModelDescription) -> SourceGraph:
    """Convert the file to a bundle's opset, input and output, and check the result against it."""
    model, mend = _read(file), ""
    _keep_one_output(model, file)
    _check_input(model, description)

    def logits_of(clips: Clips) -> Logits:
        inputs = (model_input(clip[None], description.input) for clip in clips)
        return head.logits(_outputs(model, inputs))

    try:
        head, probes = _find_head(model, description), make_probes(description.clip)
        known, graph = logits_of(probes), deepcopy(model)
        if opset_of(graph) != OPSET:
            mend = f"; export it with opset_version={OPSET}"
        if fixed_batch := next(iter(dims_of(graph.graph.input[0])), None):
            mend = f"; its batch is fixed at {fixed_batch}, so export it with a dynamic first axis"
            free_batch(graph)
        graph = wrap(convert_opset(graph), description, head)
        card = description.card_with(head.card_output)
        source = SourceGraph(graph, card, probes, known, logits_of, head.precise_within)
        source.check()
    except EngineError as error:
        raise ExportError(f"{file} can't be converted: {error}{mend}") from error
    except ExportError as error:
        raise ExportError(f"{file} can't be converted: {error}") from error
    return source


def precision_in(file: Path) -> Precision:
    try:
        return precision_of(_read_graph(file))
    except ExportError as error:
        raise InputError(f"{file}: {error}") from None


def _read_graph(file: Path) -> onnx.ModelProto:
    """Read the file, but not any weights that it keeps in another file."""
    try:
        model = onnx.load(file, format="protobuf", load_external_data=False)
    except Exception as error:
        raise InputError(f"{file} is not an ONNX file: {cause_of(error)}") from None
    if not model.graph.node:
        raise InputError(f"{file} is not an ONNX file: it holds no graph")
    return model


def _read(file: Path) -> onnx.ModelProto:
    model = _read_graph(file)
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


def _keep_one_output(model: onnx.ModelProto, file: Path) -> None:
    outputs = list(model.graph.output)
    if len(outputs) == 1:
        return
    names = [output.name for output in outputs]
    if "logits" not in names:
        raise InputError(f"{file} has the outputs {names}; keep one, or name the scores 'logits'")
    for output in outputs:
        if output.name != "logits":
            model.graph.output.remove(output)


def _check_input(model: onnx.ModelProto, description: ModelDescription) -> None:
    file, layout = description.source.onnx, description.input.layout
    if len(model.graph.input) != 1:
        names = [value.name for value in model.graph.input]
        raise InputError(f"{file} has the inputs {names}; it must take a batch of clips alone")
    value = model.graph.input[0]
    element = value.type.tensor_type.elem_type
    if element not in (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE):
        raise InputError(
            f"{file} takes {TensorProto.DataType.Name(element).lower()} input; "
            "export it with float32 or float16 input"
        )
    wanted = [(None, *description.clip.dims)[axis] for axis in description.input.axes]
    dims = dims_of(value)
    if dims and (
        len(dims) != len(wanted)
        or any(have not in (None, want) for have, want in zip(dims[1:], wanted[1:], strict=True))
    ):
        raise InputError(
            f"{description.path}: 'clip' and 'input.layout' ({layout}) describe {_shown(wanted)}, "
            f"but {file} takes {_shown(dims)}; make them agree"
        )


def _shown(dims: list[int | None]) -> str:
    return " x ".join(str(size or "N") for size in dims)


def _find_head(model: onnx.ModelProto, description: ModelDescription) -> Head:
    """Work out what the model gives. A last Softmax or Sigmoid is taken out of `model`, if only
    reshaping follows it.
    """
    producer = {name: node for node in model.graph.node for name in node.output}
    last = producer.get(model.graph.output[0].name)
    while last is not None and last.op_type in _KEEPS_VALUES:
        last = producer.get(last.input[0])
    values = _outputs(model, probing_inputs(description))
    head = identify_head(values, _ACTIVATIONS.get(last.op_type) if last else None, description)
    if last and head.cut:
        last.op_type = "Identity"
        last.ClearField("attribute")
    return head


def _outputs(model: onnx.ModelProto, inputs: Iterable[NDArray[np.float32]]) -> NDArray[np.float32]:
    """The graph's answer to each input alone, as a row. A fixed batch is filled with copies."""
    session = open_session(model.SerializeToString(), half=precision_of(model) == "fp16")
    value, output = model.graph.input[0], model.graph.output[0].name
    copies = next(iter(dims_of(value)), None) or 1
    dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
    feeds = ({value.name: np.repeat(clip.astype(dtype), copies, axis=0)} for clip in inputs)
    answers = (run_session(session, [output], feed)[0] for feed in feeds)
    return np.stack([answer.reshape(copies, -1)[0] for answer in answers])
