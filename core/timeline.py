"""When each frame of a video is on screen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Excerpt(NamedTuple):
    """Seconds from a video's first frame. With no `end`, it runs to the video's."""

    start: Fraction
    end: Fraction | None

    def __str__(self) -> str:
        return "-".join("" if time is None else f"{float(time):.12g}" for time in self)


@dataclass(frozen=True, eq=False)
class Edges(Sequence[Fraction]):
    """The second at which each frame appears, then the end of the last, in 8 bytes a frame."""

    ticks: NDArray[np.float64]
    tick: Fraction
    limits: tuple[Fraction, Fraction] | None = None

    @classmethod
    def evenly(cls, frames: int, length: Fraction) -> "Edges":
        return cls(np.arange(frames + 1.0), length)

    @classmethod
    def stamped(cls, stamps: NDArray[np.float64], last: int, tick: Fraction) -> "Edges | None":
        """A frame with no timestamp has NaN. `last` is the last frame's length, or 0."""
        known = np.flatnonzero(~np.isnan(stamps))
        if not len(known):
            return None
        # Decoders give frames in display order, but AVI stamps them in coding order.
        times, every = np.sort(stamps[known]), np.arange(len(stamps))
        usual = np.ptp(times) / np.ptp(known) if np.ptp(times) else last or 1
        starts = np.interp(every, known, times) + usual * (every - every.clip(known[0], known[-1]))
        return cls(np.append(starts, starts[-1] + (last or usual)), tick)

    def between(self, start: Fraction, end: Fraction) -> "Edges":
        """Frames keep their indices, and those outside last no time."""
        return replace(self, limits=(start, end))

    def __len__(self) -> int:
        return len(self.ticks)

    def __getitem__(self, index: Any) -> Any:
        time = Fraction(self.ticks[index]).limit_denominator() * self.tick
        return min(max(time, self.limits[0]), self.limits[1]) if self.limits else time


@dataclass(frozen=True, eq=False)
class Timeline:
    """What decoding a whole video showed. The size is as a player shows it."""

    frames: int
    width: int
    height: int
    edges: Edges | None
    """None if it is untimed."""
    stamps: NDArray[np.float64] | None = None
    """The frames' own timestamps, if they tell one from another after a seek."""

    @property
    def edges_or_indices(self) -> Edges:
        return self.edges or Edges.evenly(self.frames, Fraction(1))

    @property
    def aspect(self) -> float:
        return self.width / self.height

    @property
    def seconds(self) -> float | None:
        return None if self.edges is None else float(self.edges[-1] - self.edges[0])
