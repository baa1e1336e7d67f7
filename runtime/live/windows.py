"""The clip rule on a stream: sliding windows that share their scaled frames."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Generic, TypeVar

from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.video.clips import middles, pick_by_stride
from cabinbench.core.video.playback import Frame

Scaled = TypeVar("Scaled")


@dataclass
class SlidingWindow(Generic[Scaled]):
    number: int
    """How many came before it in this stream."""
    start: Fraction
    end: Fraction
    frames: list[Scaled] = field(default_factory=list)
    instants: list[Fraction] = field(default_factory=list)
    """When each of its frames is taken from the screen."""


class Windower(Generic[Scaled]):
    """Cuts a stream into windows. The first starts at the first frame, and each next `step` later.

    `scale` is called only on frames that a window uses, and once on each.
    """

    def __init__(self, scale: Callable[[Frame], Scaled]) -> None:
        self._scale = scale
        self._open: deque[SlidingWindow[Scaled]] = deque()
        self._opened = 0
        self._on_screen: Frame | None = None
        self._scaled: Scaled | None = None

    def _open_next(self, start: Fraction, end: Fraction) -> SlidingWindow[Scaled]:
        self._open.append(SlidingWindow(self._opened, start, end))
        self._opened += 1
        return self._open[-1]

    def _scaled_now(self) -> Scaled:
        if self._scaled is None:
            assert self._on_screen is not None
            self._scaled = self._scale(self._on_screen)
        return self._scaled


class TimedWindower(Windower[Scaled]):
    """For `clip.seconds`: a window takes the frame that is on screen at each of its instants."""

    def __init__(
        self, seconds: Fraction, frames: int, step: Fraction, scale: Callable[[Frame], Scaled]
    ) -> None:
        super().__init__(scale)
        self._seconds, self._step = seconds, step
        self._offsets = middles(seconds, frames)
        self._next_start = Fraction(0)

    def close_until(
        self, time: Fraction, latest_end: Fraction | None = None
    ) -> Iterator[SlidingWindow[Scaled]]:
        """Yield the windows that have all their frames, given that no more come before `time`.

        One that ends after `latest_end` is kept for a later call.
        """
        while self._on_screen is not None:
            window = self._open[0] if self._open else self._start_window()
            if window.instants[-1] >= time or (latest_end is not None and window.end > latest_end):
                return
            self._fill(window, time)
            yield self._open.popleft()

    def add_frame(self, frame: Frame, missing: int = 0) -> None:
        """Call `close_until(frame.time)` first, so that no verdict waits for this scaling."""
        if self._on_screen is None:
            self._next_start = frame.time
        self._start_before(frame.time)
        for window in self._open:
            self._fill(window, frame.time)
        self._on_screen, self._scaled = frame, None

    def scale_ahead(self, time: Fraction) -> None:
        """Scale the frame on screen now, if a window will take it before `time`. Left until the
        next frame comes, that would hold up the next frame's verdict.
        """
        self._start_before(time)
        waiting = (w.instants[len(w.frames)] for w in self._open if w.instants[len(w.frames) :])
        if any(instant < time for instant in waiting):
            self._scaled_now()

    def _start_before(self, time: Fraction) -> None:
        while self._next_start < time:
            self._start_window()

    def _start_window(self) -> SlidingWindow[Scaled]:
        start, self._next_start = self._next_start, self._next_start + self._step
        window = self._open_next(start, start + self._seconds)
        window.instants = [start + offset for offset in self._offsets]
        return window

    def _fill(self, window: SlidingWindow[Scaled], until: Fraction) -> None:
        for instant in window.instants[len(window.frames) :]:
            if instant >= until:
                return
            window.frames.append(self._scaled_now())


class CountingWindower(Windower[Scaled]):
    """For `clip.stride`: a window starts at the first frame from its start on, and counts frames.

    `step` is in seconds if it is a fraction, and in frames if it is an integer.
    """

    def __init__(
        self, shape: ClipShape, step: Fraction | int, scale: Callable[[Frame], Scaled]
    ) -> None:
        super().__init__(scale)
        assert shape.stride
        self._step, self._length = step, shape.frames * shape.stride
        self._picks = pick_by_stride(range(self._length), shape)
        self._firsts: deque[tuple[int, Fraction]] = deque()
        """The index and the time of each open window's first frame."""
        self._closed: deque[SlidingWindow[Scaled]] = deque()
        self._index, self._next_start = 0, Fraction(0)
        self._last_end: Fraction | None = None

    def close_until(
        self, time: Fraction, latest_end: Fraction | None = None
    ) -> Iterator[SlidingWindow[Scaled]]:
        """Yield the windows that have all their frames. Here no later frame can change one."""
        while self._closed:
            yield self._closed.popleft()

    def add_frame(self, frame: Frame, missing: int = 0) -> None:
        """The frame on screen stands in for those that are `missing` before this one."""
        before = self._on_screen
        gap = (frame.time - before.time) / (missing + 1) if before else frame.length
        if before is None:
            self._next_start = frame.time
        for late in range(missing if before else 0, 0, -1):
            self._count(frame.time - late * gap, gap)
        self._on_screen, self._scaled = frame, None
        self._count(frame.time, gap)

    def scale_ahead(self, time: Fraction) -> None:
        """Nothing is left to scale: a frame is known to be needed as soon as it comes."""

    def _count(self, time: Fraction, gap: Fraction) -> None:
        for start in self._starts_by(time):
            self._open_next(start, start)
            self._firsts.append((self._index, time))
        for window, (first, _) in zip(self._open, self._firsts, strict=True):
            if self._index - first == self._picks[len(window.frames)]:
                window.frames.append(self._scaled_now())
                window.instants.append(time)
        while self._open and len(self._open[0].frames) == len(self._picks):
            window, (first, began) = self._open.popleft(), self._firsts.popleft()
            usual = (time - began) / (self._index - first) if self._index > first else gap
            # Where frames speed up, a window could otherwise end before the one before it.
            earliest = window.start if self._last_end is None else self._last_end + usual / 100
            self._last_end = window.end = max(window.start + self._length * usual, earliest)
            self._closed.append(window)
        self._index += 1

    def _starts_by(self, time: Fraction) -> Iterator[Fraction]:
        if isinstance(self._step, int):
            yield from [time] * (self._index % self._step == 0)
            return
        while self._next_start <= time:
            yield self._next_start
            self._next_start += self._step
