"""The `input` section of `model.yaml`."""

from types import ModuleType
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, ValidationInfo, field_validator

from cabinbench.core.settings import LOWER_CASE, UPPER_CASE, Settings

GREY = ("grey", "gray")
Array = TypeVar("Array", bound=Any)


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
