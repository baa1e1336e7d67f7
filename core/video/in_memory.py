"""A video whose frames the caller already holds."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from cabinbench.core.video.timeline import Edges, LazyPicture, Timeline


@dataclass(frozen=True)
class FramesInMemory:
    """A video that stands where a path would, and is its own `VideoReader`."""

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

    def has_timestamps(self) -> bool:
        return self.frame_seconds is not None

    def pictures_from(self, timeline: Timeline, first: int) -> Iterator[LazyPicture]:
        return (picture.copy for picture in self.pixels[first:])
