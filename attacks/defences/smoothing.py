"""Local Gradient Smoothing (Naseer, Khan and Porikli, 2019)."""

from itertools import product

import numpy as np
from pydantic import Field, model_validator

from cabinbench.attacks.defences.base import Defence
from cabinbench.core.protocols import Clip
from cabinbench.core.registry import register


@register("defence", "lgs")
class LocalGradientSmoothing(Defence):
    strength: float = Field(default=2.3, ge=0, description="a number from 0, such as 2.3")
    threshold: float = Field(default=0.1, ge=0, le=1, description="a number from 0 to 1")
    block: int = Field(default=15, ge=1, description="a whole number of pixels")
    overlap: int = Field(default=5, ge=0, description="a whole number of pixels")

    @model_validator(mode="after")
    def _blocks_advance(self) -> "LocalGradientSmoothing":
        if self.overlap >= self.block:
            raise ValueError("overlap must be less than block")
        return self

    def describe(self) -> str:
        return "Darkens sharp edges, in the parts of a frame that have many."

    def __call__(self, clip: Clip) -> Clip:
        import cv2

        grey = np.stack([cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in clip])
        # The border is repeated, or the frame's own edge would be its sharpest.
        padded = np.pad(grey, ((0, 0), (1, 1), (1, 1)), "edge").astype(np.float32)
        across, down = (
            padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2],
            padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1],
        )
        edges = np.sqrt(across * across + down * down)
        edges -= edges.min((1, 2), keepdims=True)
        edges /= np.maximum(edges.max((1, 2), keepdims=True), 1)  # a flat frame has none
        busy = np.zeros(edges.shape, bool)
        for rows, columns in product(*map(self._blocks, edges.shape[1:])):
            busy[edges[:, rows, columns].mean((1, 2)) > self.threshold, rows, columns] = True
        kept = 1 - np.clip(np.float32(self.strength) * edges * busy, 0, 1)
        return np.asarray(np.rint(clip * kept[..., None]), np.uint8)

    def _blocks(self, side: int) -> list[slice]:
        """The last is flush with the edge."""
        last = max(0, side - self.block)
        return [
            slice(at, at + self.block) for at in (*range(0, last, self.block - self.overlap), last)
        ]
