"""A user's own ONNX file as the source model."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from cabinbench.core.errors import ExportError, InputError, cause_of
from cabinbench.core.model.description import InputFormat, ModelDescription, Precision
from cabinbench.core.model.outputs import Head, Squash, identify_head, model_input, probing_inputs
from cabinbench.core.protocols import Clips, Logits
from cabinbench.export.graphs import dims_of
from cabinbench.export.precision import precision_of
from cabinbench.runtime.backends.onnx_runtime import open_session, run_session

_SQUASHES: dict[str, Squash] = {"Softmax": "softmax", "Sigmoid": "sigmoid"}
_KEEPS_VALUES = {"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
_MAX_BYTES = 2**31 - 1  # a protobuf message


@dataclass(frozen=True)
class OnnxSource:
    graph: onnx.ModelProto
    """One input and one output, less its last softmax or sigmoid where `head.cut` says so."""
    head: Head
    form: InputFormat

    def logits(self, clips: Clips) -> Logits:
        inputs = (model_input(clip[None], self.form) for clip in clips)
        return self.head.logits(_outputs(self.graph, inputs))


def load_onnx_source(file: Path, description: ModelDescription) -> OnnxSource:
    model = _read(file)
    _keep_one_output(model, file)
    _check_input(model, description)
    last = _last_squash(model)
    values = _outputs(model, probing_inputs(description))
    head = identify_head(values, _SQUASHES[last.op_type] if last else None, description)
    if last and head.cut:
        last.op_type = "Identity"
        last.ClearField("attribute")
    return OnnxSource(model, head, description.input)


def precision_in(file: Path) -> Precision:
    try:
        return precision_of(_read_graph(file))
    except ExportError as error:
        raise InputError(f"{file}: {error}") from None


def _read_graph(file: Path) -> onnx.ModelProto:
    """Without any weights that it keeps in another file."""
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
    if element not in (TensorProto.FLOAT, TensorProto.DOUBLE):
        raise InputError(
            f"{file} takes {TensorProto.DataType.Name(element).lower()} input; "
            "export it with float32 input and weights"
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


def _last_squash(model: onnx.ModelProto) -> onnx.NodeProto | None:
    """The Softmax or Sigmoid that the output comes from, if only reshaping follows it."""
    producer = {name: node for node in model.graph.node for name in node.output}
    node = producer.get(model.graph.output[0].name)
    while node is not None and node.op_type in _KEEPS_VALUES:
        node = producer.get(node.input[0])
    return node if node is not None and node.op_type in _SQUASHES else None


def _outputs(model: onnx.ModelProto, inputs: Iterable[NDArray[np.float32]]) -> NDArray[np.float32]:
    """The graph's answer to each input alone, as a row. A fixed batch is filled with copies."""
    session = open_session(model.SerializeToString(), half=precision_of(model) == "fp16")
    value, output = model.graph.input[0], model.graph.output[0].name
    copies = next(iter(dims_of(value)), None) or 1
    dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
    feeds = ({value.name: np.repeat(one.astype(dtype), copies, axis=0)} for one in inputs)
    answers = (run_session(session, [output], feed)[0] for feed in feeds)
    return np.stack([answer.reshape(copies, -1)[0] for answer in answers])
