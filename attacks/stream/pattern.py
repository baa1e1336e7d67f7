"""A short cycle of offsets, added to every frame: a universal perturbation, or a flicker."""

import base64
import math
from abc import abstractmethod
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from cabinbench.attacks.budget import GreyLevels
from cabinbench.attacks.stream.base import Overlay, StreamAttack, Workshop
from cabinbench.core.model.description import ClipShape
from cabinbench.core.protocols import Image

Offsets = NDArray[np.int8]
"""(steps, rows, columns, 3), spread over the model's picture."""


class Pattern(Overlay):
    """Each step lasts as long as the model's frames are apart. So every window sees the steps
    in order, and its alignment only decides which comes first.
    """

    kind: Literal["pattern"] = "pattern"
    dims: tuple[int, int, int]
    packed: str
    """The offsets, in base64."""

    @classmethod
    def of(cls, offsets: Offsets, shape: ClipShape) -> "Pattern":
        packed = base64.b64encode(offsets.tobytes()).decode()
        return cls(clip=shape, dims=offsets.shape[:3], packed=packed)

    @model_validator(mode="after")
    def _whole(self) -> "Pattern":
        if min(self.dims) < 1 or not self.clip.seconds or self.offsets.size == 0:
            raise ValueError("the pattern is empty")
        return self

    @cached_property
    def offsets(self) -> Offsets:
        return np.frombuffer(base64.b64decode(self.packed), np.int8).reshape(*self.dims, 3)

    @cached_property
    def _spread(self) -> dict[object, tuple[Image, Image]]:
        return {}

    def apply(self, picture: Image, time: float, aspect: float) -> Image:
        import cv2

        step = int(steps_at(np.array(time), self.clip, self.dims[0]))
        if self.dims[1:] == (1, 1):
            table = np.clip(np.arange(256)[:, None, None] + self.offsets[step], 0, 255)
            return np.asarray(cv2.LUT(picture, table.astype(np.uint8)), np.uint8)
        key = step, picture.shape, aspect
        if key not in self._spread:
            if len(self._spread) >= self.dims[0]:
                self._spread.clear()
            view, (height, width, _) = self.view_in(picture, aspect), picture.shape
            rows = cells(height, self.dims[1], view.top, view.down * self.clip.height)
            columns = cells(width, self.dims[2], view.left, view.across * self.clip.width)
            up, down = (
                np.maximum(sign * self.offsets[step], 0).astype(np.uint8) for sign in (1, -1)
            )
            self._spread[key] = (
                up.take(columns, 1).take(rows, 0),
                down.take(columns, 1).take(rows, 0),
            )
        up, down = self._spread[key]
        lighter = cv2.add(picture, up)
        return np.asarray(cv2.subtract(lighter, down, lighter), np.uint8)


def steps_at(times: NDArray[np.float64], shape: ClipShape, steps: int) -> NDArray[np.int64]:
    passed = np.asarray(times * shape.frames / (shape.seconds or 1) + 1e-6, np.int64)
    cycled: NDArray[np.int64] = passed % steps
    return cycled


def cells(pixels: int, count: int, start: float, length: float) -> NDArray[np.int64]:
    """For each pixel, which of `count` cells over `length` it is in. Outside, they repeat."""
    middles = np.arange(pixels) + 0.5 - start
    return np.asarray(np.floor(middles * count / length) % count, np.int64)


class PatternAttack(StreamAttack):
    access = "white-box"
    eps: GreyLevels = Field(default=8, ge=0, le=127, description="grey levels up to 127, such as 8")
    steps: int = Field(default=150, ge=1, le=100_000, description="a whole number of steps, from 1")
    period: int = Field(default=4, ge=1, le=32, description="frames in the cycle, from 1 to 32")

    @abstractmethod
    def grid(self, shape: ClipShape) -> tuple[int, int]: ...

    def random(self, shape: ClipShape, rng: np.random.Generator) -> Pattern:
        signs = rng.choice([-1, 1], (self.period, *self.grid(shape), 3))
        return Pattern.of((signs * int(self.eps)).astype(np.int8), shape)

    def craft(self, workshop: Workshop) -> Pattern:
        from cabinbench.attacks.stream.pattern_descent import descend

        dims = self.period, *self.grid(workshop.shape)
        offsets = descend(workshop, dims, eps=int(self.eps), steps=self.steps, sign=self.sign)
        return Pattern.of(offsets, workshop.shape)


class Universal(PatternAttack):
    grain: int = Field(default=2, ge=1, le=4096, description="a cell's side, in the model's pixels")

    def grid(self, shape: ClipShape) -> tuple[int, int]:
        """Cells of more than a pixel survive scaling and H.264."""
        return math.ceil(shape.height / self.grain), math.ceil(shape.width / self.grain)


class Flicker(PatternAttack):
    def grid(self, shape: ClipShape) -> tuple[int, int]:
        return 1, 1
