"""The loop's two bounded buffers: windows on their way in, and events on their way out."""

import threading
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

Event = dict[str, Any]
Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")
MAX_LINES = 5000
POLL = 0.05


class WindowQueue(Generic[Key, Item]):
    """Holds one window for each source. Sources are served in the order that they began to wait."""

    def __init__(self) -> None:
        self._waiting: dict[Key, Item] = {}
        self._changed = threading.Condition()

    def put(self, key: Key, item: Item) -> bool:
        """Queue a window, and return whether it took the place of an older one."""
        with self._changed:
            replaced, self._waiting[key] = key in self._waiting, item
            self._changed.notify_all()
        return replaced

    def wait_for_room(self, key: Key, stop: threading.Event) -> None:
        with self._changed:
            while key in self._waiting and not stop.is_set():
                self._changed.wait(POLL)

    def take(self, timeout: float) -> tuple[Key, Item] | None:
        with self._changed:
            if not self._changed.wait_for(lambda: self._waiting, timeout):
                return None
            self._changed.notify_all()
            key = next(iter(self._waiting))
            return key, self._waiting.pop(key)


class EventWriter:
    """Delivers events on a thread of its own, so that a stalled reader stalls nothing else.

    When it is full, verdicts are dropped and counted; alarms and faults have room beyond that.
    """

    def __init__(self, deliver: Callable[[Event], None]) -> None:
        self.dropped = 0
        self.failure: Exception | None = None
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
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._lines or self._closed)
            if not self._lines:
                return
            try:
                self._deliver(self._lines[0])
            except Exception as error:
                self.failure = error
                return
            self._lines.popleft()
