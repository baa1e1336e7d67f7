"""What is played, and what is true of each frame."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import cycle, pairwise

from cabinbench.core.errors import StreamError
from cabinbench.core.video.playback import Frame
from cabinbench.runtime.sources.base import Source

Span = tuple[float, float]
ALWAYS: tuple[Span, ...] = ((0, math.inf),)


def span_at(spans: Sequence[Span], time: float, length: float = 0) -> int | None:
    """The index of the span that a frame touches. Spans are in order and don't overlap."""
    index = bisect_right(spans, (time + max(0, length - 1e-5), math.inf)) - 1
    return (
        index if index >= 0 and (spans[index][1] > time + 1e-5 or spans[index][0] >= time) else None
    )


@dataclass(frozen=True)
class Part:
    """One video or camera. Times are its own seconds."""

    source: Source
    incidents: Sequence[Span] = ()
    attacked: Sequence[Span] = ()
    """Where an attack is already in its pixels."""
    joins: Sequence[float] = ()
    group: str | None = None


@dataclass(frozen=True)
class Cue:
    """A frame's line in the log."""

    time: Fraction
    length: Fraction
    part: int
    """Counts up at each join."""
    group: str | None
    incident: int | None
    attacked: bool


@dataclass(frozen=True)
class Showing:
    """A part's turn in the stream."""

    part: Part
    start: Fraction = Fraction(0)
    parts_before: int = 0
    incidents_before: int = 0

    def cue(self, time: Fraction, length: Fraction) -> Cue:
        part, middle = self.part, float(time + length / 2)
        incident = span_at(part.incidents, round(float(time), 6), float(length))
        return Cue(
            self.start + time,
            length,
            self.parts_before + bisect_right(part.joins, middle),
            part.group,
            None if incident is None else self.incidents_before + incident,
            span_at(part.attacked, middle) is not None,
        )

    def then(self, part: Part, start: Fraction) -> "Showing":
        parts = self.parts_before + len(self.part.joins) + 1
        return Showing(part, start, parts, self.incidents_before + len(self.part.incidents))


@dataclass(frozen=True)
class Playlist:
    parts: Sequence[Part]
    loop: bool = False
    seconds: float | None = None

    @property
    def live(self) -> bool:
        return self.parts[0].source.live

    def turns(self) -> Iterator[Part]:
        return cycle(self.parts) if self.loop else iter(self.parts)

    def is_over(self, time: Fraction) -> bool:
        return self.seconds is not None and time >= Fraction(str(self.seconds))

    def frames(self) -> Iterator[tuple[Cue, Frame]]:
        """The parts end to end, each on its own schedule."""
        showing, end = None, Fraction(0)
        for part in self.turns():
            showing = showing.then(part, end) if showing else Showing(part)
            frames = _frames_of(part.source)
            for frame in _from_zero(frames) if self.live else frames:
                cue = showing.cue(frame.time, frame.length)
                if self.is_over(cue.time):
                    return
                if cue.length:
                    end = cue.time + cue.length
                    yield cue, frame


def at_rate(frames: Iterator[tuple[Cue, Frame]], rate: Fraction) -> Iterator[tuple[Cue, Frame]]:
    """Frames repeated or left out, so that each tick shows what is on screen at its middle."""
    tick = Fraction(0)
    for cue, frame in frames:
        while tick + 1 / (2 * rate) < cue.time + cue.length:
            yield replace(cue, time=tick, length=1 / rate), frame
            tick += 1 / rate


def _frames_of(source: Source) -> Iterator[Frame]:
    try:
        yield from (item for item in source.connect() if isinstance(item, Frame))
    except StreamError as error:
        raise StreamError(f"{source.name}: {error}") from None
    if source.live:
        raise StreamError(f"{source.name}: the stream ended")


def _from_zero(frames: Iterator[Frame]) -> Iterator[Frame]:
    """A live frame is taken to last as long as the one before it did."""
    time = None
    for before, frame in pairwise(frames):
        if (gap := frame.time - before.time) > 0:
            time = Fraction(0) if time is None else time + gap
            yield replace(frame, time=time, length=gap)
