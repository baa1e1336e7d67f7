"""Playing drives into a pipeline as one unbroken stream, while checking that it is still there."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import chain, dropwhile, takewhile
from typing import Any

from cabinbench.bench.streams.pipeline_messages import MessageLog
from cabinbench.bench.streams.pipeline_timing import SentFrames
from cabinbench.core.errors import AttackError, StreamError, UnreadableVideoError
from cabinbench.core.protocols import Alteration, Image
from cabinbench.runtime.links.listening import Listener
from cabinbench.runtime.replay.pictures import FrameTransform, Pictures
from cabinbench.runtime.replay.player import Player, ReplaySummary
from cabinbench.runtime.replay.playlist import (
    FrameInfo,
    PlayedFrames,
    Playlist,
    PlaylistItem,
    at_rate,
)
from cabinbench.runtime.replay.sink import Sink, SinkWriter
from cabinbench.runtime.replay.sinks import feed_of
from cabinbench.runtime.threads import opencv_on_one_thread, wait_for

_CONTROLS = 3
_BEFORE_CONTROL, _AFTER_CONTROL = 4, 2  # seconds of a drive, around an alarm's window
_GIVE_UP = 60  # seconds in which a pipeline that gives steady verdicts gives none


@dataclass
class Playing:
    """One drive under one condition, and where it came in the stream."""

    parts: Sequence[PlaylistItem]
    make_attack: Callable[[], Alteration | None]
    is_clean: bool
    start: float = 0
    edges: list[float] = field(default_factory=list)
    """From `start`: when each joined video began, and then the end."""
    failure: str | None = "it was never played."

    @property
    def end(self) -> float:
        return self.start + (self.edges[-1] if self.edges else 0)


class _GoneError(Exception):
    """The pipeline isn't there, so playing more would only waste time."""


@dataclass
class Session:
    """Each drive starts on a whole second, after its first frame has been shown for `rest`.

    So the pipeline's window holds nothing of the drive before, and its windows fall on the same
    frames under every condition.
    """

    sink: Sink
    transform: FrameTransform
    messages: MessageLog
    listener: Listener
    window: float
    rest: float
    wait: float
    sent: SentFrames = field(default_factory=SentFrames)
    troubles: list[tuple[float, str]] = field(default_factory=list)
    """The stream's seconds at which the pipeline or the way to it was missing, and how."""
    saw_subscriber: bool = False
    totals: ReplaySummary = field(default_factory=lambda: ReplaySummary(encoded=True, paced=True))

    def play(
        self, playings: Sequence[Playing], turns: Iterable[Playing], stop: threading.Event
    ) -> None:
        """`turns` yields the playings, and may show progress."""
        _, first = next(Playlist(playings[0].parts).frames())
        self._video = self.transform.format_of(first, even=not self.sink.lossless)
        self._now, self._picture = Fraction(0), self.transform.fitted(first, self._video)
        self._breaks, self._fine_at = 0, math.inf
        try:
            with self.sink.open(self._video) as writer, opencv_on_one_thread():
                self._subscribers = writer.subscribers or (lambda: 1)
                if not wait_for(lambda: stop.is_set() or self._subscribers(), self.wait):
                    raise _GoneError(f"nothing subscribed to {self.sink.name} in {self.wait:g} s.")
                self.saw_subscriber = writer.subscribers is not None
                feed = feed_of(self._stream(playings, turns), self.sink, self._noting(writer))
                Player(lambda: nullcontext(feed), lambda *_: None, self.totals).play(stop)
        except (_GoneError, StreamError) as error:
            if isinstance(error, StreamError) and not self.sent:
                raise
            why = str(error) if isinstance(error, _GoneError) else f"the stream broke: {error}."
        else:
            why = "the round trip was stopped."
        for playing in playings:
            was_cut_short = not playing.edges or playing.end > self.sent.reached
            if was_cut_short and playing.failure in (None, Playing.failure):
                playing.failure = why

    def _noting(self, writer: SinkWriter) -> SinkWriter:
        def send(prepared: tuple[FrameInfo, Any]) -> None:
            self.sent.note_sending(prepared[0])
            self.sent.note_stamp(writer.send(prepared[1]))

        return SinkWriter(lambda info, picture: (info, writer.prepare(info, picture)), send)

    def _stream(self, playings: Sequence[Playing], turns: Iterable[Playing]) -> Pictures:
        yield from self._hold_until(
            lambda: bool(self.messages.said) and not self.listener.trouble()
        )
        if trouble := self.listener.trouble():
            raise _GoneError(f"the alarms can't be heard: {trouble}.")
        self._breaks, self._fine_at = self.listener.breaks(), time.monotonic()
        for playing in turns:
            if not playing.is_clean and self.messages.why_nothing():
                yield from self._hold_until(lambda: not self.messages.why_nothing())
                if why := self.messages.why_nothing():
                    raise _GoneError(why)
            yield from self._play_drive(playing)
        end = float(self._now)
        yield from self._hold(1)
        yield from self._hold_until(lambda: self.is_alive_after(end))
        for playing, second in self._clean_alarms(playings):
            if not (self.is_alive_after(end) or self.messages.is_steady()):
                yield from self._play_control(playing, second)
                yield from self._hold_until(lambda: self.is_alive_after(end))

    def is_alive_after(self, second: float) -> bool:
        """Whether the pipeline has spoken since. One that is behind must also have caught up."""
        said = self.messages.said
        if not self.sent or self.sent.second_at(max(0, self.messages.alive_at)) < second:
            return False
        return not self.messages.is_steady() or self.sent.place(said[-1]).seen >= second

    def _play_drive(self, playing: Playing) -> Pictures:
        edges: list[float] = []
        try:
            frames = self._frames_of(playing)
            first = next(frames)
            self._picture = self.transform.fitted(first[1], self._video)
            yield from self._hold(self.rest)
            playing.start = float(self._now)
            for info, picture in self._show(chain([first], frames), playing.make_attack()):
                edges += [float(info.time) - playing.start] * (info.part + 1 - len(edges))
                yield info, picture
            playing.edges, playing.failure = [*edges, float(self._now) - playing.start], None
        except (UnreadableVideoError, AttackError) as error:
            playing.failure = f"{error}."

    def _clean_alarms(self, playings: Sequence[Playing]) -> list[tuple[Playing, float]]:
        """A few moments of the clean drives at which the pipeline raised an alarm."""
        found: list[tuple[Playing, float]] = []
        for placed in (each for each in self.sent.place_all(self.messages.said[:]) if each.raised):
            is_new = not found or placed.seen > found[-1][0].start + found[-1][1] + _BEFORE_CONTROL
            within = (p for p in playings if p.is_clean and p.start <= placed.seen <= p.end + 1)
            if is_new and len(found) < _CONTROLS and (playing := next(within, None)):
                found.append((playing, placed.seen - playing.start))
        return found

    def _play_control(self, playing: Playing, second: float) -> Pictures:
        """A pipeline that speaks only of alarms proves that it lives by raising one again."""
        since = max(0, math.floor(second - self.window - _BEFORE_CONTROL))
        frames = dropwhile(lambda frame: frame[0].time < since, self._frames_of(playing))
        with ThreadPoolExecutor(1) as pool:  # the stream must go on while we decode up to there
            first = pool.submit(next, frames)
            while not first.done():
                yield from self._hold(1)
        yield from self._hold(0)
        wanted = chain([first.result()], frames)
        yield from self._show(
            takewhile(lambda f: f[0].time < second + _AFTER_CONTROL, wanted), None
        )

    def _frames_of(self, playing: Playing) -> PlayedFrames:
        frames = Playlist(playing.parts).frames()
        return at_rate(frames, self._video.rate) if self.sink.steady else frames

    def _show(self, frames: PlayedFrames, attack: Alteration | None) -> Pictures:
        origin = None
        for info, frame in frames:
            origin = self._now - info.time if origin is None else origin
            picture = self._picture = self.transform.fitted(frame, self._video)
            if attack:
                picture = attack(picture, float(info.time), self._video.aspect)
            yield self._checked(replace(info, time=origin + info.time), picture)

    def _hold(self, seconds: float) -> Pictures:
        """Repeat the latest picture for this long, and then up to a whole second."""
        until, step = math.ceil(self._now + Fraction(seconds)), 1 / self._video.rate
        while (left := until - self._now) > 0:
            length = left if left < step * Fraction(3, 2) else step
            yield self._checked(FrameInfo(self._now, length, 0, None, None, False), self._picture)

    def _hold_until(self, condition: Callable[[], bool]) -> Pictures:
        deadline = self._now + Fraction(self.wait)
        while not condition() and self._now < deadline:
            yield from self._hold(1)

    def _checked(self, info: FrameInfo, picture: Image) -> tuple[FrameInfo, Image]:
        self._now, now = info.time + info.length, time.monotonic()
        self.messages.check()
        if self._fine_at < math.inf:
            if why := self._trouble():
                self.troubles.append((self.sent.reached, why))
                if now - self._fine_at > self.wait:
                    raise _GoneError(why)
            else:
                self._fine_at = now
            is_silent = now - self.messages.alive_at > _GIVE_UP + self.wait
            if is_silent and int(self._now) > int(info.time) and self.messages.is_steady():
                raise _GoneError("the pipeline fell silent for good.")
        return info, picture

    def _trouble(self) -> str | None:
        before, self._breaks = self._breaks, self.listener.breaks()
        if not self._subscribers():
            return f"the pipeline no longer subscribed to {self.sink.name}."
        trouble = self.listener.trouble() or (self._breaks > before and "the link broke")
        return f"the alarms couldn't be heard: {trouble}." if trouble else None
