"""Sending frames on schedule: one thread prepares them ahead, and another only keeps time."""

import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from fractions import Fraction
from typing import Any, NamedTuple

from pydantic import BaseModel

from cabinbench.runtime.replay.playlist import FrameInfo
from cabinbench.runtime.threads import SupervisedThread

ON_TIME_MS = 5
PACKETS_AHEAD, PICTURES_AHEAD = 60, 8
_POLL, _GRACE = 0.05, 1.0


class ScheduledFrame(NamedTuple):
    """A frame that is ready for the sink, and the second of the stream at which to send it."""

    info: FrameInfo
    due: Fraction
    content: Any


class FrameFeed(NamedTuple):
    """The frames to send, and the function that sends one into an open sink."""

    frames: Iterator[ScheduledFrame]
    send: Callable[[Any], object]
    ahead: int
    """How many frames may be prepared before their time."""


class ReplaySummary(BaseModel):
    """What `replay` returns: how much was sent, and how punctually."""

    frames: int = 0
    attacked: int = 0
    seconds: float = 0
    encoded: bool
    """False if the source's own packets were sent."""
    paced: bool
    late: int = 0
    """Frames that went out over 5 ms after their time."""
    latest_ms: float = 0
    unreadable: list[str] = []
    """Why each clip that was left out couldn't be read."""
    cautions: list[str] = []

    def add_frame(self, info: FrameInfo, late_ms: float) -> None:
        self.frames += 1
        self.attacked += info.attacked
        self.seconds = max(self.seconds, float(info.time + info.length))
        self.late += late_ms > ON_TIME_MS
        self.latest_ms = max(self.latest_ms, late_ms)


FrameQueue = queue.Queue[ScheduledFrame]
OpenFeed = Callable[[], AbstractContextManager[FrameFeed]]
OnSent = Callable[[FrameInfo, float, float], None]
"""Is given a frame, the Unix time at which it was shown, and how many milliseconds late it was."""


class Player:
    """Sends a feed's frames, each at its time if `totals.paced`, and otherwise at once."""

    def __init__(self, open_feed: OpenFeed, on_sent: OnSent, totals: ReplaySummary) -> None:
        self.totals, self._open_feed, self._on_sent = totals, open_feed, on_sent
        self._ending = threading.Event()

    def play(self, stop: threading.Event) -> ReplaySummary:
        """Send the frames until `stop` is set. It is only read, so a signal handler may set it."""
        sender = SupervisedThread(self._send_all)
        try:
            while sender.is_alive() and not stop.is_set():
                sender.join(_POLL)
        finally:
            self._ending.set()
            has_a_file_to_finish = self.totals.frames and not self.totals.paced
            sender.join(10 * _GRACE if has_a_file_to_finish else _GRACE)
        sender.raise_failure()
        return self.totals

    def _send_all(self) -> None:
        with self._open_feed() as feed:
            ready = FrameQueue(feed.ahead)
            preparer = SupervisedThread(self._prepare, feed.frames, ready)
            try:
                while self.totals.paced and preparer.is_alive() and not ready.full():
                    time.sleep(_POLL / 5)
                self._send_on_schedule(feed, ready, preparer)
            finally:
                self._ending.set()
                with suppress(queue.Empty):
                    ready.get_nowait()  # the preparer may be waiting for room
                preparer.join(_GRACE / 2)
            preparer.raise_failure()

    def _prepare(self, frames: Iterator[ScheduledFrame], ready: FrameQueue) -> None:
        for frame in frames:
            ready.put(frame)
            if self._ending.is_set():
                return

    def _send_on_schedule(
        self, feed: FrameFeed, ready: FrameQueue, preparer: SupervisedThread
    ) -> None:
        """Send each frame at its time, counted from the first frame so that errors don't add up."""
        began, paced = None, self.totals.paced
        while not self._ending.is_set() and (preparer.is_alive() or not ready.empty()):
            try:
                info, due, content = ready.get(timeout=_POLL)
            except queue.Empty:
                continue
            began = time.monotonic() - float(due) if began is None else began
            deadline = began + float(due)
            if paced and self._ending.wait(deadline - time.monotonic()):
                return
            feed.send(content)
            late_ms = 1000 * (time.monotonic() - deadline) if paced else 0
            self.totals.add_frame(info, late_ms)
            self._on_sent(info, time.time() + float(info.time - due), late_ms)
