"""Running a model as if `model.yaml` gave another fit, channel order or normalisation.

The exported graph normalises for itself. So the pixels are changed beforehand in such a way that
its own arithmetic gives the other input, and they are fed as floats, which nothing clips.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper

from cabinbench.core.data.clip_sets import ClipEntry
from cabinbench.core.errors import EngineError
from cabinbench.core.model.bundle import INPUT_NAME, Bundle
from cabinbench.core.model.clip_shape import ClipShape, Fit
from cabinbench.core.model.description import ModelCard, ModelDescription
from cabinbench.core.model.normalisations import Normalisation, Triple
from cabinbench.core.protocols import Clip, Image, Logits
from cabinbench.core.video.clips import fit_picture, pick_frames
from cabinbench.core.video.reader import read_pictures
from cabinbench.engines.engine import Engine
from cabinbench.engines.loader import EngineLoader
from cabinbench.runtime.backends.base import CheckedBackend
from cabinbench.runtime.backends.onnx_runtime import OnnxRuntimeBackend

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Feeding:
    """One way to make the model's input. `mean` and `std` are in the order of `channels`."""

    fit: Fit
    channels: str
    mean: Triple
    std: Triple

    def normalised_by(self, usual: Normalisation) -> "Feeding":
        keys = usual.keys_for("grey" if self.channels == "grey3" else self.channels)
        return replace(self, mean=keys["mean"], std=keys["std"])

    @property
    def orders(self) -> list[str]:
        """Its own order of channels, and the other if there is one."""
        return {"rgb": ["rgb", "bgr"], "bgr": ["bgr", "rgb"]}.get(self.channels, [self.channels])

    def is_near(self, other: "Feeding") -> bool:
        """Whether black and white come out about the same, as for ImageNet and Kinetics."""
        own, others = ((np.array([[0], [1]]) - each.mean) / each.std for each in (self, other))
        return bool(np.abs(own - others).max() <= 0.1 * np.ptp(own))

    def changes_from(self, own: "Feeding", clip: ClipShape) -> dict[str, object]:
        """The edits to `model.yaml`. None removes a key."""
        changes: dict[str, object] = {}
        if self.fit != own.fit:
            changes = {f"clip.{key}": None for key in _OF_ONE_FIT if getattr(clip, key) is not None}
            changes["clip.fit"] = self.fit
        if self.channels != own.channels:
            changes["input.channels"] = self.channels
        if (self.mean, self.std) != (own.mean, own.std):
            changes |= {"input.mean": self.mean, "input.std": self.std}
        return changes


_OF_ONE_FIT = ("short_side", "scale_to", "pad")


@dataclass(frozen=True)
class Feeder:
    """A model that can be fed in other ways than its `own`."""

    card: ModelCard
    own: Feeding
    run: Callable[[Floats], Logits]
    can_normalise: bool
    """If not, only fits and channel orders can be tried."""

    def logits(self, entry: ClipEntry, feedings: Sequence[Feeding]) -> Logits:
        """A row for each feeding, on the middle of the video. It is NaN where the model failed."""
        clips = self._clips(entry, {feeding.fit for feeding in feedings})
        # Fits give the same clip if the video has the model's own shape.
        same = {a: next(b for b in clips if np.array_equal(clips[a], clips[b])) for a in clips}
        wanted = [replace(feeding, fit=same[feeding.fit]) for feeding in feedings]
        answers = {each: self._answer(clips[each.fit], each) for each in dict.fromkeys(wanted)}
        return np.stack([answers[feeding] for feeding in wanted])

    def _clips(self, entry: ClipEntry, fits: set[Fit]) -> dict[Fit, Clip]:
        own, timeline = self.card.clip, entry.timeline(self.card.clip)
        shapes = {
            fit: own.model_copy(update={"fit": fit} | dict.fromkeys(_OF_ONE_FIT)) for fit in fits
        } | {own.fit: own}
        indices = pick_frames(timeline.edges_or_indices, own)
        fitted: dict[Fit, dict[int, Image]] = {fit: {} for fit in sorted(fits)}
        for index, picture in read_pictures(entry.video, timeline, indices):
            for fit, frames in fitted.items():
                aspect = timeline.size_at(index).aspect
                frames[index] = fit_picture(picture, shapes[fit], aspect=aspect)
        return {fit: np.stack([frames[n] for n in indices]) for fit, frames in fitted.items()}

    def _answer(self, clip: Clip, feeding: Feeding) -> Logits:
        own = self.own
        gain = np.divide(own.std, feeding.std)
        shift = 255 * (own.mean - gain * feeding.mean)
        levels = clip[..., :: -1 if feeding.channels == "bgr" else 1] * gain.astype(np.float32)
        levels = (levels + shift.astype(np.float32))[..., :: -1 if own.channels == "bgr" else 1]
        try:
            logits: Logits = self.run(np.ascontiguousarray(levels[None]))[0]
        except EngineError:
            if feeding == own:
                raise
            return np.full(len(self.card.labels), np.nan, np.float32)  # it overflowed
        return logits


@contextmanager
def open_feeder(loader: EngineLoader, engine: Engine) -> Iterator[Feeder]:
    """Use the engine itself if it takes floats, and else its graph on ONNX Runtime."""
    card, backend, model = engine.card, engine.backend, loader.model.model
    own, graph = None, None
    if isinstance(model, ModelDescription):
        own = Feeding(card.clip.fit, model.input.channels, model.input.mean, model.input.std)
    if loader.runs_bundle:
        graph, precision = _most_precise_graph(loader.model.bundle)
        own = own or _feeding_in(graph, card)
    unknown = Feeding(card.clip.fit, "grey" if card.grey else "rgb", (0, 0, 0), (1, 1, 1))
    # Grey is mixed before it is normalised, so three different means can't be undone.
    is_simple = own is not None and not (card.grey and len({*own.mean}) + len({*own.std}) > 2)
    takes_floats = loader.runs_pytorch or getattr(backend, "takes_floats", False)
    if own and is_simple and takes_floats and isinstance(backend, CheckedBackend):
        yield Feeder(card, own, backend.run_unrounded, True)
    elif own and is_simple and graph and find_spec("onnxruntime"):
        (clips,) = (value for value in graph.graph.input if value.name == INPUT_NAME)
        clips.type.tensor_type.elem_type = TensorProto.FLOAT
        cuda = loader.backend == "onnxruntime-cuda"
        with OnnxRuntimeBackend(
            graph.SerializeToString(), card, precision=precision, cuda=cuda
        ) as copy:
            yield Feeder(card, own, copy.run_unrounded, True)
    else:
        yield Feeder(
            card, own or unknown, lambda levels: engine.run(levels.astype(np.uint8)), False
        )


def _most_precise_graph(bundle: Bundle) -> tuple[onnx.ModelProto, str]:
    entry = bundle.manifest.graphs[0]
    return onnx.load_from_string(bundle.files[entry.file]), entry.precision


def _feeding_in(model: onnx.ModelProto, card: ModelCard) -> Feeding | None:
    """A bundle has no `input` section, but the first nodes of its graph hold the numbers."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    front = [
        (node.op_type, numpy_helper.to_array(constants[node.input[1]]).ravel().tolist())
        for node in model.graph.node
        if node.name.startswith("front/") and node.input[1:] and node.input[1] in constants
    ]
    operators = [operator for operator, _ in front]
    if "Sub" not in operators or operators[operators.index("Sub") + 1 :][:1] != ["Mul"]:
        return None
    is_bgr = ("Gather", [2, 1, 0]) in front
    offsets, scales = (
        np.resize(values, 3)[:: -1 if is_bgr else 1]
        for _, values in front[operators.index("Sub") :][:2]
    )
    mean, std = (_rounded(values) for values in (offsets / 255, 1 / (255 * scales)))
    return Feeding(card.clip.fit, "grey" if card.grey else "bgr" if is_bgr else "rgb", mean, std)


def _rounded(values: NDArray[np.float64]) -> Triple:
    first, second, third = (float(f"{value:.6g}") for value in values)
    return first, second, third
