"""The `input` section of `model.yaml`."""

import math
import re
from types import ModuleType
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, ValidationInfo, field_validator, model_validator

from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.settings import LOWER_CASE, Settings, optional_key

GREY = ("grey", "gray", "grey3", "gray3")
LUMA = (0.299, 0.587, 0.114)
"""The shares of red, green and blue in grey, from BT.601."""
Array = TypeVar("Array", bound=Any)
Step = Annotated[int, Field(ge=1, le=1024)]

_CLIP_AXES = "NTHWC"
_AXIS = re.compile(r"\(([A-Z]+)\)|([A-Z])")
_OTHER_SPELLINGS = str.maketrans("BD", "NT", " ,")  # as in BCTHW and NCDHW
_LAYOUTS = "N, C, T, H and W in the model's order, such as NCTHW, NTCHW or NTHWC"


class InputFormat(Settings):
    """What the source model takes, and the arithmetic that makes it from a batch of clips.

    numpy and PyTorch both run `split` and `normalise`. `export/wrapping.py` writes the same steps
    as ONNX nodes, and a test holds the three together. `mean` and `std` are in the order of
    `channels`.
    """

    layout: str = Field(description=_LAYOUTS)
    """V is an axis of one view. Axes in brackets are merged into one, as in (NT)CHW."""
    channels: Annotated[Literal["rgb", "bgr", "grey", "grey3"], LOWER_CASE] = Field(
        default="rgb", description="rgb, bgr, grey, or grey3 for the same grey in three channels"
    )
    mean: tuple[float, float, float] = Field(
        default=(0, 0, 0), description="three numbers, such as [0.45, 0.45, 0.45]"
    )
    std: tuple[float, float, float] = Field(
        default=(1, 1, 1), description="three numbers, such as [0.225, 0.225, 0.225]"
    )
    pathways: Annotated[tuple[Step, ...], Field(min_length=1, max_length=8)] | None = optional_key(
        "a list with a step for each of the model's inputs, such as [4, 1]"
    )
    pathway_sampling: Annotated[Literal["stride", "linspace"] | None, LOWER_CASE] = optional_key(
        "stride or linspace"
    )

    @field_validator("layout")
    @classmethod
    def _names_each_axis_once(cls, written: str) -> str:
        layout = written.upper().translate(_OTHER_SPELLINGS)
        letters = sorted(re.sub("[()]", "", layout).replace("V", "", 1))
        if letters == sorted("NCHW"):
            raise ValueError(
                f"{written} has no axis for time; write (NT){layout.replace('N', '')} for a model "
                f"that takes frames as its batch, or give {_LAYOUTS}"
            )
        if letters != sorted(_CLIP_AXES) or _AXIS.sub("", layout):
            raise ValueError(
                f"'{written[:40]}' isn't a layout; give {_LAYOUTS}. V adds an axis of one view, "
                "and brackets merge axes, as in (NT)CHW"
            )
        return layout

    @field_validator("channels", mode="before")
    @classmethod
    def _either_spelling(cls, value: object) -> object:
        return value.strip().lower().replace("gray", "grey") if isinstance(value, str) else value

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
        if info.data.get("channels") == "grey" and len(set(value)) > 1:
            raise ValueError(
                "has 3 numbers, but grey is one channel; give one, "
                "or write 'channels: grey3' if the model takes the same grey three times"
            )
        return value

    @model_validator(mode="after")
    def _sampling_has_pathways(self) -> "InputFormat":
        if self.pathway_sampling and not self.pathways:
            raise ValueError("pathway_sampling needs 'pathways'; add them, such as [4, 1]")
        return self

    @property
    def is_grey(self) -> bool:
        return self.channels in GREY

    @property
    def channel_count(self) -> int:
        return 1 if self.channels == "grey" else 3

    @property
    def groups(self) -> tuple[str, ...]:
        """The letters of each of the input's axes: NT, C, H and W for (NT)CHW."""
        return tuple(merged or single for merged, single in _AXIS.findall(self.layout))

    @property
    def batch_axis(self) -> int:
        """The axis of the model's input that grows with the number of clips."""
        return next(axis for axis, group in enumerate(self.groups) if "N" in group)

    @property
    def axes(self) -> tuple[int, ...]:
        """The transpose that puts a batch of clips in the layout's order, before any merging."""
        return tuple(_CLIP_AXES.index(axis) for axis in self.layout if axis in _CLIP_AXES)

    def frames_of_pathways(self, frames: int) -> list[list[int]]:
        """For each of the model's inputs, which of a clip's frames it takes."""
        steps = self.pathways or (1,)
        if self.pathway_sampling != "linspace":
            return [list(range(0, frames, step)) for step in steps]
        return [_linspace(frames, max(1, frames // step)) for step in steps]

    def shapes(self, clip: ClipShape, clips: int = 1) -> list[tuple[int, ...]]:
        """The shape of each of the model's inputs, for this many clips."""
        pathways = self.frames_of_pathways(clip.frames)
        return [self._shape(clips, len(frames), clip.height, clip.width) for frames in pathways]

    def split(self, clips: Array) -> list[Array]:
        """The frames of each pathway, as clips. Most models have one, with every frame."""
        count = int(clips.shape[1])
        pathways = self.frames_of_pathways(count)
        return [clips if len(frames) == count else clips[:, frames] for frames in pathways]

    def arrange(self, clips: Array, library: ModuleType = np) -> Array:
        """Put clips in the model's layout and channels. `library` is numpy or torch."""
        arranged: Array = self._transposed(clips, library).reshape(self._shape(*clips.shape[:4]))
        return arranged

    def normalise(self, clips: Any, offset: Array, scale: Array, library: ModuleType = np) -> Array:
        """One pathway's input. `offset` and `scale` are `offset_and_scale()` in `library`."""
        transposed = self._transposed(clips, library)
        contiguous = transposed.ravel().reshape(transposed.shape)  # a model may call `view` on it
        normalised: Array = ((contiguous - offset) * scale).reshape(self._shape(*clips.shape[:4]))
        return normalised

    def offset_and_scale(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """`(grey levels - offset) * scale` is the model's input, once `axes` has transposed it."""
        count = self.channel_count
        shape = [count if _CLIP_AXES[axis] == "C" else 1 for axis in self.axes]
        offset = (np.array(self.mean[:count]) * 255).astype(np.float32)
        scale = (1 / (np.array(self.std[:count]) * 255)).astype(np.float32)
        return offset.reshape(shape), scale.reshape(shape)

    def _transposed(self, clips: Any, library: ModuleType) -> Any:
        if self.is_grey:
            grey = sum(clips[..., channel] * share for channel, share in enumerate(LUMA))
            clips = library.stack([grey] * self.channel_count, -1)
        elif self.channels == "bgr":
            clips = library.flip(clips, (-1,))
        return library.moveaxis(clips, self.axes, tuple(range(clips.ndim)))

    def _shape(self, clips: int, frames: int, height: int, width: int) -> tuple[int, ...]:
        sizes = {"N": clips, "T": frames, "H": height, "W": width, "C": self.channel_count, "V": 1}
        return tuple(math.prod(sizes[axis] for axis in group) for group in self.groups)


def _linspace(frames: int, count: int) -> list[int]:
    """`torch.linspace(0, frames - 1, count).long()`, with which PySlowFast picks slow frames.

    It counts the second half back from the end, with a float32 step, and so may fall a frame
    short of the exact answer.
    """
    step, half = float(np.float32((frames - 1) / max(1, count - 1))), max(1, count // 2)
    times = [step * n if n < half else frames - 1 - step * (count - 1 - n) for n in range(count)]
    return [int(np.float32(time)) for time in times]
