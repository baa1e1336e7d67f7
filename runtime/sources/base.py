"""The types that every source of frames shares."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from cabinbench.core.video.playback import Frame


@dataclass(frozen=True)
class TimeMark:
    """Says that no more frames come before `time`, so a window can close without decoding one."""

    time: Fraction
    arrived: float
    """When it came, by `time.monotonic`."""


@dataclass(frozen=True)
class Source:
    """A camera, a network stream or a file that has been checked, and can be connected to."""

    name: str
    """Its address without any password, so it is safe to print."""
    connect: Callable[[], Iterator[Frame | TimeMark]]
    """Each call starts afresh. The frames end, or raise a `CabinbenchError`, when it is lost."""
    live: bool
    file: Path | None = None
