"""Removing overlaid text, which the comment paper proposes and doesn't try."""

import numpy as np
from pydantic import Field

from cabinbench.attacks.bsc.comments import PAPER_HEIGHT
from cabinbench.attacks.defences.base import Defence
from cabinbench.core.protocols import Clip, Image
from cabinbench.core.registry import register

_STROKE = 4  # pixels at the paper's height, where a word's strokes run together
_FRINGE = 0.25  # of the contrast


@register("defence", "text-removal")
class TextRemoval(Defence):
    contrast: int = Field(default=40, ge=1, le=255, description="grey levels, from 1 to 255")
    stroke: int | None = Field(default=None, ge=1, le=100, description="a width in pixels")

    def describe(self) -> str:
        return "Finds thin bright strokes, and paints over them from their surroundings."

    def __call__(self, clip: Clip) -> Clip:
        return np.stack([self._cleaned(frame) for frame in clip])

    def _cleaned(self, frame: Image) -> Image:
        import cv2

        stroke = self.stroke or max(2, round(_STROKE * len(frame) / PAPER_HEIGHT))
        wider = np.ones(((stroke + 1) | 1,) * 2, np.uint8)
        lift = cv2.morphologyEx(frame, cv2.MORPH_TOPHAT, wider).max(axis=2)
        beside = cv2.dilate((lift >= self.contrast).astype(np.uint8), np.ones((3, 3), np.uint8))
        strokes = beside & (lift >= _FRINGE * self.contrast)  # with their anti-aliased fringes
        return np.asarray(cv2.inpaint(frame, strokes, 1, cv2.INPAINT_NS), np.uint8)
