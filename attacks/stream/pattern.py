"""A short cycle of offsets, added to every frame: a universal perturbation, or a flicker."""

import base64
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from cabinbench.attacks.stream.base import CropPosition, Overlay
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.protocols import Image

Offsets = NDArray[np.int8]
"""(steps, rows, columns, 3), spread over the model's picture."""


class Pattern(Overlay):
    """A cycle of offsets to the pixels.

    Each step lasts as long as the model's frames are apart. So every window sees the steps in
    order, and its alignment only decides which comes first.
    """

    kind: Literal["pattern"] = "pattern"
    dims: tuple[int, int, int]
    packed: str
    """The offsets, in base64."""

    @classmethod
    def from_offsets(cls, offsets: Offsets, shape: ClipShape) -> "Pattern":
        packed = base64.b64encode(offsets.tobytes()).decode()
        return cls(clip=shape, dims=offsets.shape[:3], packed=packed)

    @model_validator(mode="after")
    def _check_not_empty(self) -> "Pattern":
        if min(self.dims) < 1 or not self.clip.seconds or self.offsets.size == 0:
            raise ValueError("the pattern is empty")
        return self

    @cached_property
    def offsets(self) -> Offsets:
        return np.frombuffer(base64.b64decode(self.packed), np.int8).reshape(*self.dims, 3)

    @cached_property
    def _scaled(self) -> dict[object, list[Image]]:
        """The steps at the size of the latest frames, so that each is scaled only once."""
        return {}

    @property
    def is_grey(self) -> bool:
        return bool((self.offsets == self.offsets[..., :1]).all())

    def in_grey(self) -> "Pattern":
        """The offsets of one channel, on all three."""
        return self.from_offsets(self.offsets[..., :1].repeat(3, axis=-1), self.clip)

    def draw(self, picture: Image, time: float, crop: CropPosition) -> Image:
        import cv2

        step = int(steps_at(np.array(time), self.clip, self.dims[0]))
        if self.dims[1:] == (1, 1):
            table = np.clip(np.arange(256)[:, None, None] + self.offsets[step], 0, 255)
            return np.asarray(cv2.LUT(picture, table.astype(np.uint8)), np.uint8)
        key = step, picture.shape, crop
        if key not in self._scaled:
            if len(self._scaled) >= self.dims[0]:
                self._scaled.clear()
            self._scaled[key] = self._scale_to(picture, crop, self.offsets[step])
        up, down = self._scaled[key]
        lighter = cv2.add(picture, up)
        return np.asarray(cv2.subtract(lighter, down, lighter), np.uint8)

    def _scale_to(self, picture: Image, crop: CropPosition, offsets: Offsets) -> list[Image]:
        """One step's offsets at the picture's size: what to add, and what to subtract."""
        height, width, _ = picture.shape
        rows = cell_indices(height, self.dims[1], crop.top, crop.down * self.clip.height)
        columns = cell_indices(width, self.dims[2], crop.left, crop.across * self.clip.width)
        halves = np.maximum(offsets, 0), np.maximum(-offsets, 0)
        return [half.astype(np.uint8).take(columns, 1).take(rows, 0) for half in halves]


def steps_at(times: NDArray[np.float64], shape: ClipShape, steps: int) -> NDArray[np.int64]:
    """Which step of the cycle is shown at each of these times."""
    passed = np.asarray(times * shape.frames / (shape.seconds or 1) + 1e-6, np.int64)
    cycled: NDArray[np.int64] = passed % steps
    return cycled


def cell_indices(pixels: int, count: int, start: float, length: float) -> NDArray[np.int64]:
    """For each pixel, which of `count` cells over `length` it is in. Outside, they repeat."""
    middles = np.arange(pixels) + 0.5 - start
    return np.asarray(np.floor(middles * count / length) % count, np.int64)
