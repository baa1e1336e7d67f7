"""The first draft of a `model.yaml`: what a file says, and the usual values for the rest."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from cabinbench.bench.fitting.draft import Draft
from cabinbench.bench.fitting.signature import Dims, Port, Signature, read_signature
from cabinbench.core.errors import EngineError, InputError, MissingPartError
from cabinbench.core.extras import require
from cabinbench.core.model.description import load_description
from cabinbench.core.model.normalisations import IMAGENET
from cabinbench.core.text import safe_text

_CHECKPOINTS = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".tar", ".pyth")
_ENGINES = (".engine", ".plan", ".trt")


def draft_from(file: Path) -> Draft:
    """`file` is an ONNX file, an engine, a checkpoint, or a `model.yaml` to try on data."""
    if not file.is_file():
        raise InputError(f"{file}: {'is a folder, not a' if file.is_dir() else 'no such'} file")
    draft, suffix = Draft(file), file.suffix.lower()
    if suffix == ".onnx":
        draft.put("source.onnx", file, "read")
        read_signature(draft, _onnx_signature(file))
    elif suffix in _ENGINES:
        _read_engine(draft)
    elif suffix in _CHECKPOINTS:
        require("torch", "reading a checkpoint")
        from cabinbench.bench.fitting.checkpoint import read_checkpoint

        read_checkpoint(draft)
    elif draft.is_users:
        _copy_keys(draft, load_description(file), "")
    else:
        raise InputError(
            f"{file}: give an ONNX file (.onnx), an engine (.engine or .plan), "
            "or a checkpoint (.pt, .pth, .ckpt or .safetensors)"
        )
    _fill_with_the_usual(draft)
    return draft


def _onnx_signature(file: Path) -> Signature:
    from onnx import helper

    from cabinbench.export.graphs import dims_of
    from cabinbench.export.onnx_source import read_graph
    from cabinbench.runtime.backends.onnx_runtime import open_session, run_session

    model = read_graph(file)
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    types = {value.name: value.type.tensor_type.elem_type for value in inputs}

    @cache
    def session() -> Any:
        return open_session(model.SerializeToString())

    def try_shapes(shapes: dict[str, tuple[int, ...]], output: str) -> Dims | None:
        feed = {n: np.zeros(shapes[n], helper.tensor_dtype_to_np_dtype(types[n])) for n in shapes}
        try:
            return tuple(run_session(session(), [output], feed)[0].shape)
        except (EngineError, MissingPartError):
            return None

    ends = inputs, model.graph.output
    takes, gives = ([Port(value.name, tuple(dims_of(value))) for value in end] for end in ends)
    return Signature(takes, gives, try_shapes)


def _read_engine(draft: Draft) -> None:
    from cabinbench.runtime.backends.tensorrt.gpu import find_gpu, on_gpu

    find_gpu()
    from cabinbench.runtime.backends.tensorrt.engine import read_tensors

    with on_gpu():
        inputs, outputs = read_tensors(draft.file.read_bytes())
    takes, gives = (
        [Port(each.name, tuple(n if n > 0 else None for n in each.shape)) for each in end]
        for end in (inputs, outputs)
    )
    read_signature(draft, Signature(takes, gives))
    draft.put("source.engine", draft.file, "read")
    draft.put("source.precision", "fp16", "optional", "as it was built, for reports")
    if inputs[0].dtype == np.uint8:
        for key, value in ("mean", 0), ("std", 1):
            draft.put(f"input.{key}", value, "read", "it takes bytes, and normalises for itself")


def _copy_keys(draft: Draft, section: BaseModel, prefix: str) -> None:
    for key, value in section:
        if key in ("clip", "input", "state", "source") and value is not None and not prefix:
            _copy_keys(draft, value, f"{key}.")
        elif key in section.model_fields_set and value is not None and key != "grey":
            draft.put(prefix + key, value, "read")


def _fill_with_the_usual(draft: Draft) -> None:
    if draft.value("source.loader") is None:
        note = "your own preprocessing, to check this file against"
        draft.put("source.loader", "data.py:load_clip", "optional", note)
    if draft.is_users:
        return
    draft.put("name", safe_text(draft.file.stem), "read")
    count = next(iter(draft.class_counts), 2)
    labels = tuple(f"class_{number}" for number in range(count))
    draft.put("labels", labels, "guessed", "name each output, in the order of training")
    draft.put("alarm", labels[-1], "optional", "the label that raises an alarm")
    draft.put("threshold", 0.8, "optional", "the probability at which it does")
    draft.put("clip.seconds", 2.0, "optional", "the time that a clip spans; cameras need it")
    draft.put("clip.stride", 4, "optional", "or every 4th frame. With neither: the whole video")
    draft.put("clip.fit", "crop", "guessed", "or stretch, or letterbox")
    draft.put("clip.short_side", 256, "optional", "if training scales to this, and then crops")
    draft.put("clip.resize", "area", "guessed", "or bilinear, pil-bilinear and others")
    draft.default("input.channels", "rgb", "guessed", "bgr if OpenCV's frames went in as they were")
    for key, value in IMAGENET.keys_for(str(draft.value("input.channels"))).items():
        draft.default(f"input.{key}", value, "guessed", IMAGENET.name)
