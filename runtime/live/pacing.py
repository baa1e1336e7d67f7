"""Playing a file at its own pace, as a camera would give it."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

from cabinbench.core.errors import CabinbenchError
from cabinbench.core.video.playback import Frame
from cabinbench.runtime.live.settings import LoopSettings
from cabinbench.runtime.sources.base import TimeMark


class PacedFile:
    """Yields each of a file's frames when it is due, and then a mark for the file's end.

    A verdict comes before its window's end, and a window that the file cuts short gets none. So in
    real time the file is read ahead by as much as lies between the two.
    """

    def __init__(
        self, items: Iterator[Frame | TimeMark], settings: LoopSettings, stop: threading.Event
    ) -> None:
        self._items, self._stop, self._real_time = items, stop, settings.real_time
        self._limit = settings.seconds and Fraction(str(settings.seconds))
        half_a_frame = (settings.window or 0) / Fraction(2 * settings.card.clip.frames)
        self._ahead = half_a_frame if settings.real_time else Fraction(0)
        self.lasts_until = Fraction(0)
        """The file is known not to end before this."""

    def __iter__(self) -> Iterator[Frame | TimeMark]:
        began = None

        def arrival(due: Fraction) -> float:
            if self._real_time and began is not None:
                self._stop.wait(began + due - time.monotonic())
            return time.monotonic()

        for frame in self._read_ahead():
            began = began or time.monotonic()
            yield replace(frame, arrived=arrival(frame.time))
        yield TimeMark(self.lasts_until, arrival(self.lasts_until))

    def _read_ahead(self) -> Iterator[Frame]:
        held: deque[Frame] = deque()
        try:
            for frame in self._items:
                if self._limit and frame.time >= self._limit:
                    break
                if isinstance(frame, Frame):
                    end = frame.time + frame.length
                    self.lasts_until = min(end, self._limit or end)
                    held.append(frame)
                    while held and held[0].time + held[0].length + self._ahead <= end:
                        yield held.popleft()
        except CabinbenchError:
            yield from held
            raise
        yield from held
