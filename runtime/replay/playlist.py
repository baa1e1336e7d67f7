"""The videos that a replay plays end to end, and what is known about each frame."""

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
    touches = index >= 0 and (spans[index][1] > time + 1e-5 or spans[index][0] >= time)
    return index if touches else None


@dataclass(frozen=True)
class PlaylistItem:
    """One video or camera in a playlist. Its spans and joins are in its own seconds."""

    source: Source
    incidents: Sequence[Span] = ()
    attacked: Sequence[Span] = ()
    """Where an attack is already in its pixels."""
    joins: Sequence[float] = ()
    group: str | None = None


@dataclass(frozen=True)
class FrameInfo:
    """Where a frame stands in the stream, and what it shows. This becomes its line in the log."""

    time: Fraction
    length: Fraction
    part: int
    """Which of the joined videos it is from, counted from 0."""
    group: str | None
    incident: int | None
    attacked: bool


PlayedFrames = Iterator[tuple[FrameInfo, Frame]]


@dataclass(frozen=True)
class PlacedPart:
    """A part at its place in the stream, with how many videos and incidents came before it."""

    part: PlaylistItem
    start: Fraction = Fraction(0)
    parts_before: int = 0
    incidents_before: int = 0

    def frame_info(self, time: Fraction, length: Fraction) -> FrameInfo:
        part, middle = self.part, float(time + length / 2)
        incident = span_at(part.incidents, round(float(time), 6), float(length))
        return FrameInfo(
            self.start + time,
            length,
            self.parts_before + bisect_right(part.joins, middle),
            part.group,
            None if incident is None else self.incidents_before + incident,
            span_at(part.attacked, middle) is not None,
        )

    def followed_by(self, part: PlaylistItem, start: Fraction) -> "PlacedPart":
        parts = self.parts_before + len(self.part.joins) + 1
        return PlacedPart(part, start, parts, self.incidents_before + len(self.part.incidents))


@dataclass(frozen=True)
class Playlist:
    parts: Sequence[PlaylistItem]
    loop: bool = False
    seconds: float | None = None

    @property
    def live(self) -> bool:
        return self.parts[0].source.live

    def parts_in_turn(self) -> Iterator[PlaylistItem]:
        return cycle(self.parts) if self.loop else iter(self.parts)

    def is_over(self, time: Fraction) -> bool:
        return self.seconds is not None and time >= Fraction(str(self.seconds))

    def frames(self) -> PlayedFrames:
        """Yield the frames of all parts, end to end, with each part's own timing."""
        placed, end = None, Fraction(0)
        for part in self.parts_in_turn():
            placed = placed.followed_by(part, end) if placed else PlacedPart(part)
            frames = _frames_of(part.source)
            for frame in _from_zero(frames) if self.live else frames:
                info = placed.frame_info(frame.time, frame.length)
                if self.is_over(info.time):
                    return
                if info.length:
                    end = info.time + info.length
                    yield info, frame


def at_rate(frames: PlayedFrames, rate: Fraction) -> PlayedFrames:
    """Repeat or leave out frames, so that each tick shows what is on screen at its middle."""
    tick = Fraction(0)
    for info, frame in frames:
        while tick + 1 / (2 * rate) < info.time + info.length:
            yield replace(info, time=tick, length=1 / rate), frame
            tick += 1 / rate


def _frames_of(source: Source) -> Iterator[Frame]:
    try:
        yield from (item for item in source.connect() if isinstance(item, Frame))
    except StreamError as error:
        raise StreamError(f"{source.name}: {error}") from None
    if source.live:
        raise StreamError(f"{source.name}: the stream ended")


def _from_zero(frames: Iterator[Frame]) -> Iterator[Frame]:
    """Time live frames from 0. Each is taken to last as long as the one before it did."""
    time = None
    for before, frame in pairwise(frames):
        if (gap := frame.time - before.time) > 0:
            time = Fraction(0) if time is None else time + gap
            yield replace(frame, time=time, length=gap)
