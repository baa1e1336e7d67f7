"""`model.yaml`: what a model is, what it takes, and where its weights are."""

import unicodedata
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from cabinbench.core.errors import InputError, suggest
from cabinbench.core.model.architectures import architecture_named
from cabinbench.core.reading import MAX_YAML_BYTES, local_path, read_text, read_yaml
from cabinbench.core.settings import LOWER_CASE, UPPER_CASE, Settings, validate

OutputKind = Literal["logits", "softmax", "sigmoid"]
Precision = Literal["fp32", "fp16", "int8"]
PRECISIONS: tuple[Precision, ...] = ("fp32", "fp16", "int8")
MAX_CLIP_PIXELS = 64_000_000
Array = TypeVar("Array", bound=Any)


class ClipShape(Settings):
    """The `clip` section: the size of a clip, and how it is cut from a video."""

    frames: int = Field(ge=1, le=1024, description="the frames in a clip, from 1 to 1024")
    height: int = Field(ge=1, le=4096, description="the model's height in pixels, up to 4096")
    width: int = Field(ge=1, le=4096, description="the model's width in pixels, up to 4096")
    seconds: float | None = Field(
        default=None, ge=0.01, le=3600, description="the seconds a clip spans, such as 2.0"
    )
    fit: Annotated[Literal["crop", "stretch"], LOWER_CASE] = Field(
        default="crop", description="crop or stretch"
    )
    resize: Annotated[Literal["area", "bilinear"], LOWER_CASE] = Field(
        default="area", description="area or bilinear"
    )

    @model_validator(mode="after")
    def _within_limit(self) -> "ClipShape":
        if self.frames * self.height * self.width > MAX_CLIP_PIXELS:
            raise ValueError(f"frames x height x width is over the limit of {MAX_CLIP_PIXELS:,}")
        if self.seconds is not None and self.frames / self.seconds > 1000:
            raise ValueError("frames / seconds is over the limit of 1000 frames a second")
        return self

    @property
    def dims(self) -> tuple[int, int, int, int]:
        return (self.frames, self.height, self.width, 3)


class InputFormat(Settings):
    """What the source model takes, and the arithmetic that makes it from a batch of clips.

    numpy and PyTorch both run `normalise`. `export/wrapping.py` writes the same steps as ONNX
    nodes, and a test holds the three together. `mean` and `std` are in the order of `channels`.
    """

    layout: Annotated[Literal["NCTHW", "NTCHW", "NTHWC"], UPPER_CASE] = Field(
        description="NCTHW, NTCHW or NTHWC"
    )
    channels: Annotated[Literal["rgb", "bgr"], LOWER_CASE] = Field(
        default="rgb", description="rgb or bgr"
    )
    mean: tuple[float, float, float] = Field(
        default=(0, 0, 0), description="three numbers, such as [0.45, 0.45, 0.45]"
    )
    std: tuple[float, float, float] = Field(
        default=(1, 1, 1), description="three numbers, such as [0.225, 0.225, 0.225]"
    )

    @field_validator("mean", "std", mode="before")
    @classmethod
    def _one_for_all_channels(cls, value: object) -> object:
        values = list(value) if isinstance(value, list | tuple) else [value]
        if len(values) not in (1, 3):
            raise ValueError(f"has {len(values)} numbers; give one for each of the 3 channels")
        return values * (3 // len(values))

    @field_validator("mean", "std")
    @classmethod
    def _on_unit_scale(cls, value: tuple[float, ...], info: ValidationInfo) -> tuple[float, ...]:
        if max(value) > 1:
            raise ValueError("applies to pixels scaled to 0-1; divide the numbers by 255")
        if info.field_name == "std" and min(value) <= 0:
            raise ValueError("must be above 0; use 1 for no scaling")
        return value

    @property
    def axes(self) -> tuple[int, ...]:
        """The transpose that takes a batch of clips to the model's layout."""
        return tuple("NTHWC".index(axis) for axis in self.layout)

    def arrange(self, clips: Array, library: ModuleType = np) -> Array:
        """Put clips in the model's layout and order of channels. `library` is numpy or torch."""
        ordered = library.flip(clips, (-1,)) if self.channels == "bgr" else clips
        arranged: Array = library.moveaxis(ordered, self.axes, tuple(range(clips.ndim)))
        return arranged

    def normalise(self, clips: Any, offset: Array, scale: Array, library: ModuleType = np) -> Array:
        """The model's input. `offset` and `scale` are `offset_and_scale()` as `library` arrays."""
        arranged = self.arrange(clips, library)
        contiguous = arranged.ravel().reshape(arranged.shape)  # a model may call `view` on it
        normalised: Array = (contiguous - offset) * scale
        return normalised

    def offset_and_scale(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """`(grey levels - offset) * scale` is the model's input, in its layout."""
        shape = [3 if axis == "C" else 1 for axis in self.layout]
        offset = (np.array(self.mean) * 255).astype(np.float32)
        scale = (1 / (np.array(self.std) * 255)).astype(np.float32)
        return offset.reshape(shape), scale.reshape(shape)


class Factory(Settings):
    """The user's function that builds their PyTorch module."""

    file: Path
    function: str


class SourceFiles(Settings):
    """The `source` section: where the model's code and weights are."""

    architecture: Annotated[str, AfterValidator(architecture_named)] | None = Field(
        default=None, description="an architecture's name, such as x3d-s"
    )
    backbone: str | None = Field(default=None, description="an image network's name in timm")
    factory: Factory | None = Field(default=None, description="file.py:function")
    weights: Path | None = Field(default=None, description="the path of a weights file")
    weights_key: str | None = Field(
        default=None, description="which of a checkpoint's sets of weights, such as model_ema"
    )
    onnx: Path | None = Field(default=None, description="the path of an ONNX file")
    engine: Path | None = Field(default=None, description="the path of a TensorRT engine")
    precision: Annotated[Precision | None, LOWER_CASE] = Field(
        default=None, description="fp32, fp16 or int8, as the engine was built"
    )

    @field_validator("factory", mode="before")
    @classmethod
    def _split_factory(cls, value: object, info: ValidationInfo) -> Factory:
        file, _, function = str(value).rpartition(":") if isinstance(value, str) else ("", "", "")
        if not file.strip().endswith(".py") or not function.strip().isidentifier():
            raise ValueError("write it as file.py:function, such as detector.py:build")
        return Factory(file=_existing_file(file, info), function=function)

    @field_validator("weights", "onnx", "engine", mode="before")
    @classmethod
    def _find_file(cls, value: object, info: ValidationInfo) -> object:
        return _existing_file(value, info) if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_kind(self) -> "SourceFiles":
        if [self.architecture, self.factory, self.onnx, self.engine].count(None) != 3:
            raise ValueError("give one of 'architecture', 'factory', 'onnx' and 'engine'")
        if self.architecture and not self.weights:
            raise ValueError("'architecture' needs 'weights'; add the path of the trained ones")
        if self.backbone and self.architecture != "lrcn":
            raise ValueError("'backbone' goes with the architecture lrcn only; remove it")
        if self.precision and not self.engine:
            raise ValueError("'precision' goes with 'engine' only; use --precision instead")
        if self.weights_key is not None and not self.weights:
            raise ValueError("'weights_key' needs 'weights'; add the path of the checkpoint")
        if self.weights and not self.is_pytorch:
            raise ValueError("'weights' goes with 'factory' or 'architecture' only; remove it")
        return self

    @property
    def is_pytorch(self) -> bool:
        return not (self.onnx or self.engine)


class ModelCard(Settings):
    """The keys of `model.yaml` that still apply after export. A bundle stores them."""

    name: str = Field(description="a name for reports")
    labels: tuple[str, ...] = Field(
        description="the class names in output order, as a list or a text file"
    )
    alarm: str | None = Field(default=None, description="the label that raises an alarm")
    threshold: float | None = Field(
        default=None, gt=0, lt=1, description="a probability between 0 and 1, such as 0.8"
    )
    hold_seconds: float | None = Field(default=None, ge=0, description="seconds, 0 or more")
    output: Annotated[OutputKind | None, LOWER_CASE] = Field(
        default=None, description="logits, softmax or sigmoid"
    )
    clip: ClipShape = Field(description="frames, height and width, and optionally seconds and fit")

    @field_validator("labels")
    @classmethod
    def _distinct(cls, labels: tuple[str, ...]) -> tuple[str, ...]:
        if len(labels) < 2:
            raise ValueError("list at least two; a single output is the score of the second label")
        if "" in labels or len(set(labels)) < len(labels):
            raise ValueError("a name is empty or stands twice; give each class its own name")
        return labels

    @field_validator("alarm")
    @classmethod
    def _alarm_is_a_label(cls, alarm: str | None, info: ValidationInfo) -> str | None:
        labels = info.data.get("labels")
        if alarm is None or labels is None:
            return alarm
        index = find_label(alarm, labels)
        if index is None:
            raise ValueError(f"'{alarm}' isn't one of the labels; {suggest(alarm, labels)}")
        return str(labels[index])

    @model_validator(mode="after")
    def _threshold_has_an_alarm(self) -> "ModelCard":
        if self.threshold is not None and self.alarm is None:
            raise ValueError("threshold needs 'alarm'; add the label that raises an alarm")
        return self


class ModelDescription(ModelCard):
    """A whole `model.yaml`."""

    input: InputFormat = Field(description="layout, and the mean and std used in training")
    source: SourceFiles = Field(
        description="'architecture' or 'factory' with 'weights', or 'onnx' or 'engine'"
    )
    _path: Path = Path("model.yaml")

    @field_validator("labels", mode="before")
    @classmethod
    def _read_label_file(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(value, set | frozenset):
            raise ValueError("a set has no order; give a list, in the order of the outputs")
        if not isinstance(value, str):
            return value
        try:
            return list(read_label_names(local_path(info.context or Path(), value)).values())
        except InputError as error:
            raise ValueError(f"{error}; give a list such as [calm, fight], or a file") from None

    @model_validator(mode="after")
    def _layout_suits_the_architecture(self) -> "ModelDescription":
        if self.source.architecture and self.input.layout != "NCTHW":
            raise ValueError(f"input.layout: {self.source.architecture} takes NCTHW")
        return self

    @property
    def path(self) -> Path:
        """The file that it was read from, which starts every error about it."""
        return self._path

    def card_with(self, output: OutputKind) -> ModelCard:
        """The card, once the kind of output is known."""
        fields = {key: getattr(self, key) for key in ModelCard.model_fields}
        return ModelCard(**fields | {"output": output})


def load_description(path: Path) -> ModelDescription:
    if path.suffix.lower() in (".onnx", ".pt", ".pth", ".safetensors", ".engine", ".plan"):
        raise InputError(f"{path}: give a model.yaml that names this file under 'source'")
    description = validate(ModelDescription, read_yaml(path), where=path, context=path.parent)
    description._path = path
    return description


def read_label_names(file: Path) -> dict[int, str]:
    """Read a file with a name on each line. A name may follow its number, as in UCF-101's list;
    otherwise the names are numbered from 0.
    """
    lines = list(filter(None, map(str.strip, read_text(file, limit=MAX_YAML_BYTES).splitlines())))
    for first in (0, 1):
        parts = dict(enumerate((line.split(None, 1) for line in lines), first))
        if all(part[1:] and part[0] == str(number) for number, part in parts.items()):
            return {number: part[1] for number, part in parts.items()}
    return dict(enumerate(lines))


def find_label(name: str, labels: tuple[str, ...]) -> int | None:
    """The index of `name`. Letter case and `_` for a space are ignored where one match is left."""
    if name in labels:
        return labels.index(name)
    matches = [index for index, label in enumerate(labels) if _loosely(label) == _loosely(name)]
    return matches[0] if len(matches) == 1 else None


def _loosely(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().replace("_", " ")


def _existing_file(written: str, info: ValidationInfo) -> Path:
    path = local_path(info.context or Path(), written)
    if not path.is_file():
        raise ValueError(f"no such file: {path}; paths are relative to the YAML file")
    return path
