"""The bounded queue through which the loop's events go out."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any

Event = dict[str, Any]
Emit = Callable[[Event], None]
MAX_LINES = 5000
POLL = 0.05


class EventWriter:
    """Delivers events on a thread of its own, so that a stalled reader stalls nothing else.

    When it is full, verdicts are dropped and counted; alarms and faults have room beyond that.
    """

    def __init__(self, deliver: Emit, tap: Emit | None = None) -> None:
        """`tap` gets every event as it is put, on the caller's thread, and must never block."""
        self.dropped, self._tap = 0, tap
        self._deliver, self._closed = deliver, False
        self._lines: deque[Event] = deque()
        self._changed = threading.Condition()

    @property
    def undelivered(self) -> int:
        return len(self._lines)

    @property
    def is_full(self) -> bool:
        return self.undelivered >= MAX_LINES

    def put(self, event: Event) -> None:
        if self._tap:
            self._tap(event)
        with self._changed:
            if self.undelivered >= MAX_LINES * (1 if event["event"] == "verdict" else 2):
                self.dropped += 1
            elif not self._closed:
                self._lines.append(event)
                self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def serve(self) -> None:
        """Deliver events until the writer is closed and empty."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._lines or self._closed)
            if not self._lines:
                return
            self._deliver(self._lines[0])
            self._lines.popleft()
