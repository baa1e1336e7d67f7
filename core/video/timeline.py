"""When each frame of a video is on screen."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cabinbench.core.protocols import Image

MAX_FRAME_PIXELS = 8192 * 8192

LazyPicture = Callable[[], Image]
"""Gives a frame as RGB. Converting is slow, and most frames are never needed."""


class Excerpt(NamedTuple):
    """A part of a video, in seconds from its first frame. With no `end`, it runs to the last."""

    start: Fraction
    end: Fraction | None

    def __str__(self) -> str:
        return "-".join("" if time is None else f"{float(time):.12g}" for time in self)


class Size(NamedTuple):
    """The size of an upright frame, as a player shows it."""

    width: int
    height: int
    pixel_aspect: Fraction = Fraction(1)

    @property
    def aspect(self) -> float:
        return self.width / self.height


class Place(NamedTuple):
    """Where a packet is in its file, or a message in its bag."""

    position: int
    """The byte offset of the latest packet whose position FFmpeg gives, or -1 if there was none."""
    packets_later: int
    """How many packets after that one it comes."""
    stamp: int | None


class KeyFrame(NamedTuple):
    """A frame from which decoding can start."""

    frame: int
    place: Place
    checksum: int


def in_seconds(ticks: float, tick: Fraction) -> Fraction:
    return Fraction(ticks).limit_denominator() * tick


@dataclass(frozen=True, eq=False)
class Edges(Sequence[Fraction]):
    """The second at which each frame appears, then the end of the last, in 8 bytes a frame."""

    ticks: NDArray[np.float64]
    tick: Fraction
    limits: tuple[Fraction, Fraction] | None = None

    @classmethod
    def evenly(cls, frames: int, length: Fraction) -> "Edges":
        return cls(np.arange(frames + 1.0), length)

    def between(self, start: Fraction, end: Fraction) -> "Edges":
        """The edges of an excerpt. Frames keep their indices, and those outside it last no time."""
        return replace(self, limits=(start, end))

    def __len__(self) -> int:
        return len(self.ticks)

    def __getitem__(self, index: Any) -> Any:
        time = in_seconds(self.ticks[index], self.tick)
        return min(max(time, self.limits[0]), self.limits[1]) if self.limits else time


@dataclass(frozen=True, eq=False)
class Timeline:
    """What decoding a whole video showed. The size is the first frame's, as a player shows it."""

    frames: int
    width: int
    height: int
    edges: Edges | None
    """None if the video has no timestamps and no frame rate was given."""
    stamps: NDArray[np.float64] | None = None
    """The frames' own timestamps, which show whether a seek went astray."""
    keys: Sequence[KeyFrame] = ()
    sizes: Sequence[tuple[int, Size]] = ()
    """Each size, and the index of the frame at which it begins."""

    def size_at(self, index: int) -> Size:
        """The size of this frame, since recordings that were joined may differ in size."""
        begun = bisect_right(self.sizes, index, key=lambda change: change[0])
        return self.sizes[begun - 1][1] if begun else Size(self.width, self.height)

    @property
    def edges_or_indices(self) -> Edges:
        return self.edges or Edges.evenly(self.frames, Fraction(1))

    @property
    def seconds(self) -> float | None:
        return None if self.edges is None else float(self.edges[-1] - self.edges[0])
