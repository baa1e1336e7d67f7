"""The clip rule on a stream: sliding windows that share their scaled frames."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Generic, TypeVar

from cabinbench.core.video.clips import middles
from cabinbench.core.video.playback import Frame

Scaled = TypeVar("Scaled")


@dataclass
class SlidingWindow(Generic[Scaled]):
    start: Fraction
    end: Fraction
    frames: list[Scaled] = field(default_factory=list)


class Windower(Generic[Scaled]):
    """Cuts a stream into windows. The first starts at the first frame, and each next `step` later.

    `scale` is called only on frames that a window uses, and once on each.
    """

    def __init__(
        self, seconds: Fraction, frames: int, step: Fraction, scale: Callable[[Frame], Scaled]
    ) -> None:
        self._seconds, self._step, self._scale = seconds, step, scale
        self.offsets = middles(seconds, frames)
        self._open: deque[SlidingWindow[Scaled]] = deque()
        self._next_start = Fraction(0)
        self._on_screen: Frame | None = None
        self._scaled: Scaled | None = None

    def close_until(self, time: Fraction) -> Iterator[SlidingWindow[Scaled]]:
        """Yield the windows that are complete, given that no more frames come before `time`."""
        while self._on_screen is not None:
            if not self._open:
                self._open_next()
            if self._open[0].end > time:
                return
            self._fill(self._open[0], time)
            yield self._open.popleft()

    def add_frame(self, frame: Frame) -> None:
        """Call `close_until(frame.time)` first, so that no verdict waits for this scaling."""
        if self._on_screen is None:
            self._next_start = frame.time
        while self._next_start < frame.time:
            self._open_next()
        for window in self._open:
            self._fill(window, frame.time)
        self._on_screen, self._scaled = frame, None

    def _open_next(self) -> None:
        self._open.append(SlidingWindow(self._next_start, self._next_start + self._seconds))
        self._next_start += self._step

    def _fill(self, window: SlidingWindow[Scaled], until: Fraction) -> None:
        reached = until - window.start
        for offset in self.offsets[len(window.frames) :]:
            if offset >= reached:
                return
            if self._scaled is None:
                assert self._on_screen is not None
                self._scaled = self._scale(self._on_screen)
            window.frames.append(self._scaled)
