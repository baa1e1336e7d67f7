"""What every source is."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction

from cabinbench.core.video.playback import Frame


@dataclass(frozen=True)
class Herald:
    """Says that no more frames come before `time`, so a window can close without decoding one."""

    time: Fraction
    arrived: float


@dataclass(frozen=True)
class Source:
    name: str
    """Safe to print."""
    connect: Callable[[], Iterator[Frame | Herald]]
    """Each call starts afresh. The frames end, or raise a `CabinbenchError`, when it is lost."""
    live: bool
