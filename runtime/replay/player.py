"""Sending frames on schedule: one thread prepares them ahead, and another only keeps time."""

import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from pydantic import BaseModel

from cabinbench.runtime.replay.playlist import Cue
from cabinbench.runtime.threads import Worker

ON_TIME_MS = 5
_POLL, _GRACE = 0.05, 1.0


@dataclass(frozen=True)
class Shot:
    cue: Cue
    due: Fraction
    content: Any


@dataclass(frozen=True)
class Reel:
    shots: Iterator[Shot]
    send: Callable[[Any], object]
    ahead: int
    """How many may wait, prepared."""


class Replayed(BaseModel):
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


OnSent = Callable[[Cue, float, float], None]
"""Given the cue, the Unix time at which it was shown, and how many milliseconds late that was."""


class Player:
    def __init__(
        self,
        open_reel: Callable[[], AbstractContextManager[Reel]],
        on_sent: OnSent,
        totals: Replayed,
    ) -> None:
        self.totals, self._open_reel, self._on_sent = totals, open_reel, on_sent
        self._ending = threading.Event()

    def play(self, stop: threading.Event) -> Replayed:
        """Only `stop.is_set` is called, so a signal handler may set it."""
        sender = Worker(self._send_all)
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
        with self._open_reel() as reel:
            ready: queue.Queue[Shot] = queue.Queue(reel.ahead)
            maker = Worker(self._prepare, reel.shots, ready)
            try:
                while self.totals.paced and maker.is_alive() and not ready.full():
                    time.sleep(_POLL / 5)
                self._keep_time(self._taken(ready, maker), reel.send)
            finally:
                self._ending.set()
                maker.join(_GRACE / 2)
            maker.raise_failure()

    def _prepare(self, shots: Iterator[Shot], ready: "queue.Queue[Shot]") -> None:
        for shot in shots:
            while not self._ending.is_set():
                try:
                    ready.put(shot, timeout=_POLL)
                    break
                except queue.Full:
                    continue
            else:
                return

    def _taken(self, ready: "queue.Queue[Shot]", maker: Worker) -> Iterator[Shot]:
        while not self._ending.is_set() and (maker.is_alive() or not ready.empty()):
            try:
                yield ready.get(timeout=_POLL)
            except queue.Empty:
                continue

    def _keep_time(self, shots: Iterator[Shot], send: Callable[[Any], object]) -> None:
        """Each time is counted from the first, so that errors don't add up."""
        began, totals = None, self.totals
        for shot in shots:
            began = time.monotonic() - float(shot.due) if began is None else began
            due = began + float(shot.due)
            if totals.paced and self._ending.wait(due - time.monotonic()):
                return
            send(shot.content)
            late_ms = 1000 * (time.monotonic() - due) if totals.paced else 0
            totals.frames, totals.attacked = totals.frames + 1, totals.attacked + shot.cue.attacked
            totals.seconds = max(totals.seconds, float(shot.cue.time + shot.cue.length))
            totals.late += late_ms > ON_TIME_MS
            totals.latest_ms = max(totals.latest_ms, late_ms)
            self._on_sent(shot.cue, time.time() + float(shot.cue.time - shot.due), late_ms)
