"""The `source` section of `model.yaml`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from cabinbench.core.model.architectures import architecture_named
from cabinbench.core.reading import local_path
from cabinbench.core.settings import LOWER_CASE, Settings, optional_key

Precision = Literal["fp32", "fp16", "int8"]
PRECISIONS: tuple[Precision, ...] = ("fp32", "fp16", "int8")


class Factory(Settings):
    """A function in the user's file: the one that builds their module, or their loader."""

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
    loader: Factory | None = optional_key("file.py:function")

    @field_validator("factory", "loader", mode="before")
    @classmethod
    def _split_factory(cls, value: object, info: ValidationInfo) -> Factory:
        file, _, function = str(value).rpartition(":") if isinstance(value, str) else ("", "", "")
        if not file.strip().endswith(".py") or not function.strip().isidentifier():
            example = "data.py:load_clip" if info.field_name == "loader" else "detector.py:build"
            raise ValueError(f"write it as file.py:function, such as {example}")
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


def _existing_file(written: str, info: ValidationInfo) -> Path:
    path = local_path(info.context or Path(), written)
    if not path.is_file():
        raise ValueError(f"no such file: {path}; paths are relative to the YAML file")
    return path
