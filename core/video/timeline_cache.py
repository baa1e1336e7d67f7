"""Remembering timelines, since finding one reads the whole video."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from cabinbench.core.errors import UnreadableVideoError
from cabinbench.core.video.containers import state_of
from cabinbench.core.video.timeline import Timeline


class _TimelineCache:
    """The latest files' timelines, or why they have none: a list may take many clips from each."""

    BUDGET, OVERHEAD = 8_000_000, 200  # in frames, of about 20 bytes each

    def __init__(self) -> None:
        self._kept: dict[object, Timeline | str] = {}
        self._frames, self._lock = 0, threading.Lock()
        self._reading: WeakValueDictionary[object, Any] = WeakValueDictionary()

    def get(self, path: Path, read: Callable[[], Timeline]) -> Timeline:
        key = path, state_of(path)
        with self._lock:
            reading = self._reading.setdefault(key, threading.RLock())
        with reading:  # threads that cut clips from one file wait for the first one's pass
            found = self._find(key, read)
        if isinstance(found, str):
            raise UnreadableVideoError(found)
        return found

    def _find(self, key: object, read: Callable[[], Timeline]) -> Timeline | str:
        if (found := self._kept.get(key)) is None:
            try:
                found = read()
            except UnreadableVideoError as error:
                found = str(error)
        with self._lock:
            self._frames += 0 if self._kept.pop(key, None) else self._weight(found)
            self._kept[key] = found
            while self._frames > self.BUDGET and len(self._kept) > 1:
                self._frames -= self._weight(self._kept.pop(next(iter(self._kept))))
        return found

    def _weight(self, found: Timeline | str) -> int:
        return self.OVERHEAD + (0 if isinstance(found, str) else found.frames)


TIMELINES = _TimelineCache()
