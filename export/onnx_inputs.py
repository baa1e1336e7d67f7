"""Checking an ONNX file's inputs against `model.yaml`, and feeding a batch that it fixes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto

from cabinbench.core.errors import ExportError, InputError
from cabinbench.core.model.description import ModelDescription
from cabinbench.core.model.outputs import Inputs
from cabinbench.export.graphs import dims_of

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)


@dataclass(frozen=True)
class InputBatch:
    """How many clips a graph takes in one call."""

    axis: int
    is_fixed: bool = False
    copies: int = 1
    """The clips in a fixed batch."""
    one_frame: bool = False
    """Frames are its batch, and it takes just one of them."""

    def answer(
        self, inputs: Inputs, run: Callable[[Inputs], NDArray[np.float32]]
    ) -> NDArray[np.float32]:
        """What the graph would give if it took just one clip, which `inputs` hold."""
        if self.one_frame:
            frames = np.split(inputs[0], inputs[0].shape[self.axis], self.axis)
            return np.concatenate([np.atleast_1d(run([frame])) for frame in frames])
        output = run([np.concatenate([values] * self.copies, self.axis) for values in inputs])
        if self.copies == 1:
            return output
        first = output[: len(output) // self.copies]
        if len(output) % self.copies or not np.allclose(
            np.concatenate([first] * self.copies), output, rtol=1e-2, atol=1e-2, equal_nan=True
        ):
            raise ExportError(
                f"its batch is fixed at {self.copies} clips, and its output doesn't list them one "
                "after the other; check 'clip.frames', or export it for one clip"
            )
        return first


def check_inputs(
    inputs: Sequence[onnx.ValueInfoProto], description: ModelDescription
) -> InputBatch:
    """Raise unless these are the inputs that `clip` and `input` describe, in order."""
    file, form = description.source.onnx, description.input
    shapes, axis = form.shapes(description.clip), form.batch_axis
    if len(inputs) != len(shapes):
        raise InputError(
            f"{file} has the inputs {[value.name for value in inputs]}, but {description.path} "
            f"describes {len(shapes)}; give 'input.pathways' a step for each input that takes "
            "frames, such as [4, 1], and list any that carry state under 'state'"
        )
    batches = set()
    for value, shape in zip(inputs, shapes, strict=True):
        if (element := value.type.tensor_type.elem_type) not in _FLOATS:
            raise InputError(
                f"{file} takes {TensorProto.DataType.Name(element).lower()} input; "
                "export it with float32 or float16 input"
            )
        dims = dims_of(value) or [None] * len(shape)
        batch = _batch_of(dims, shape, description) if len(dims) == len(shape) else None
        if batch is None:
            keys = "'clip', 'input.pathways'" if form.pathways else "'clip'"
            named = f" as '{value.name}'" if form.pathways else ""
            raise InputError(
                f"{description.path}: {keys} and 'input.layout' ({form.layout}) describe "
                f"{_described(shape, axis)}, but {file} takes "
                f"{' x '.join(str(size or 'N') for size in dims)}{named}; make them agree"
                + ", with 'channels: grey' if it takes one channel"
                * _lacks_colour(dims, description)
            )
        batches.add(batch)
    if len(fixed := {batch for batch in batches if batch.is_fixed}) > 1:
        raise InputError(f"{file} takes a different number of clips at each input; export it again")
    return (fixed or batches).pop()


def _batch_of(
    dims: Sequence[int | None], shape: tuple[int, ...], description: ModelDescription
) -> InputBatch | None:
    """Returns None unless an input of `dims` takes clips that have `shape` each."""
    form = description.input
    axis, size = form.batch_axis, dims[form.batch_axis]
    if any(dims[n] not in (None, shape[n]) for n in range(len(shape)) if n != axis):
        return None
    if size is None:
        return InputBatch(axis)
    if size == shape[axis] or (size % shape[axis] == 0 and form.groups[axis].startswith("N")):
        return InputBatch(axis, is_fixed=True, copies=size // shape[axis])
    if size == 1 and form.groups[axis] == "NT" and not form.pathways:
        return InputBatch(axis, is_fixed=True, one_frame=True)
    return None


def _described(shape: tuple[int, ...], batch_axis: int) -> str:
    sizes = list(map(str, shape))
    sizes[batch_axis] = "N" if shape[batch_axis] == 1 else f"{shape[batch_axis]}N"
    return " x ".join(sizes)


def _lacks_colour(dims: Sequence[int | None], description: ModelDescription) -> bool:
    sizes = dict(zip(description.input.groups, dims, strict=False))
    return sizes.get("C") == 1 and description.input.channel_count == 3
