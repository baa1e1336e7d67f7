"""A video whose frames the caller already holds."""

import hashlib
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from cabinbench.core.video.timeline import Edges, Timeline


@dataclass(frozen=True)
class FramesInMemory:
    """Stands where a video's path does. Two are equal if their names, timing and pixels are."""

    name: str
    pixels: NDArray[np.uint8] = field(compare=False, repr=False)
    """(T, H, W, 3), RGB and contiguous."""
    frame_seconds: Fraction | None
    """How long each frame lasts, or None if that isn't known."""
    content_hash: str = field(init=False)

    def __post_init__(self) -> None:
        digest = hashlib.sha256(str(self.pixels.shape).encode())
        digest.update(self.pixels.data)
        object.__setattr__(self, "content_hash", digest.hexdigest())

    def __str__(self) -> str:
        return self.name

    def timeline(self) -> Timeline:
        frames, height, width, _ = self.pixels.shape
        edges = Edges.evenly(frames, self.frame_seconds) if self.frame_seconds else None
        return Timeline(frames, width, height, edges)
