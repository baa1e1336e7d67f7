"""Reading one source into windows, on a thread that never waits for the engine."""

import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

from cabinbench.core.errors import CabinbenchError, StreamError
from cabinbench.core.text import safe_text
from cabinbench.core.video.playback import Frame
from cabinbench.runtime.live.clock import FrameCadence, SourceClock
from cabinbench.runtime.live.health import FrameChecker, ScaledFrame, mark_frozen
from cabinbench.runtime.live.monitor import ClosedWindow, SourceMonitor
from cabinbench.runtime.live.queues import POLL, Emit
from cabinbench.runtime.live.settings import LoopSettings
from cabinbench.runtime.live.windows import Windower
from cabinbench.runtime.sources.base import Source, TimeMark
from cabinbench.runtime.sources.registered import BrokenSourceError
from cabinbench.runtime.threads import SupervisedThread

FIRST_RETRY, LONGEST_RETRY = 0.1, 2.0
MAX_LAG = 2.0
"""The seconds that a reader may fall behind. It then reconnects, to throw the backlog away."""
_MAX_HUNG_READERS = 8
_CONNECTING = 3  # times as long as a stall, for the handshake and the first key frame


class WindowQueue:
    """Holds one window for each source. Sources are served in the order that they began to wait."""

    def __init__(self) -> None:
        self._waiting: dict[SourceMonitor, ClosedWindow] = {}
        self._changed = threading.Condition()

    def put(self, monitor: SourceMonitor, window: ClosedWindow) -> None:
        """An older window of the same source is dropped."""
        with self._changed:
            if monitor in self._waiting:
                monitor.drop_window()
            self._waiting[monitor] = window
            self._changed.notify_all()

    def wait_for_room(self, monitor: SourceMonitor, stop: threading.Event) -> None:
        with self._changed:
            while monitor in self._waiting and not stop.is_set():
                self._changed.wait(POLL)

    def take(self, timeout: float) -> tuple[SourceMonitor, ClosedWindow] | None:
        with self._changed:
            if not self._changed.wait_for(lambda: self._waiting, timeout):
                return None
            self._changed.notify_all()
            monitor = next(iter(self._waiting))
            return monitor, self._waiting.pop(monitor)


class SourceReader:
    """Reads one source on its own thread, and connects again whenever a live one is lost."""

    def __init__(
        self, source: Source, settings: LoopSettings, emit: Emit, queue: WindowQueue
    ) -> None:
        self.source, self.monitor = source, SourceMonitor(source.name, settings, emit)
        self.error: str | None = None
        self._settings, self._queue = settings, queue
        self._hung_workers: list[SupervisedThread] = []
        self._first_arrival: float | None = None

    def start(self) -> None:
        self._last_arrival, self._flowing, self._retry = time.monotonic(), False, FIRST_RETRY
        self.stop = threading.Event()
        self.worker = SupervisedThread(self._keep_reading, self.stop)

    def watch(self) -> None:
        """Report a stall, and replace a hung thread.

        The supervisor calls this often, since a thread that hangs in a library can't notice it.
        """
        if not self.source.live:
            return
        patience = 1 if self._flowing else _CONNECTING
        silence = (time.monotonic() - self._last_arrival) / patience
        if silence > self._settings.stalled_after:
            self.monitor.report_fault("stalled", "no frame is arriving")
        if silence > 3 * self._settings.hung_after:
            self._hung_workers = [worker for worker in self._hung_workers if worker.is_alive()]
            if len(self._hung_workers) < _MAX_HUNG_READERS:
                self.monitor.report_fault("lost", "its reader hung")
                self.monitor.count("reconnects")
                self.stop.set()
                self._hung_workers.append(self.worker)
                self.start()

    def _keep_reading(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                items = self.source.connect()
                self._read(items if self.source.live else self._paced(items, stop), stop)
                reason = None
            except BrokenSourceError:
                raise
            except CabinbenchError as error:
                reason = safe_text(str(error))
            if stop.is_set() or not (self.source.live or reason):
                return
            self.monitor.report_fault("lost", reason or "the stream ended")
            if not self.source.live:
                self.error = reason
                return
            self._last_arrival, self._flowing = time.monotonic(), False
            stop.wait(self._retry)
            self._retry = min(2 * self._retry, LONGEST_RETRY)
            self._last_arrival = time.monotonic()
            self.monitor.count("reconnects", not stop.is_set())

    def _paced(
        self, frames: Iterator[Frame | TimeMark], stop: threading.Event
    ) -> Iterator[Frame | TimeMark]:
        """Yield each of a file's frames when it is due, and then a mark for the file's end."""
        began, end = None, Fraction(0)
        limit = self._settings.seconds and Fraction(str(self._settings.seconds))

        def arrival(due: Fraction) -> float:
            if self._settings.real_time and began is not None:
                stop.wait(began + due - time.monotonic())
            return time.monotonic()

        for frame in frames:
            if limit and frame.time >= limit:
                break
            if isinstance(frame, Frame):
                began, end = began or time.monotonic(), frame.time + frame.length
                yield replace(frame, arrived=arrival(frame.time))
        end = min(end, limit or end)
        yield TimeMark(end, arrival(end))

    def _read(self, items: Iterator[Frame | TimeMark], stop: threading.Event) -> None:
        segment: Segment | None = None
        for item in items:
            if stop.is_set():
                return
            arrived = item.arrived or time.monotonic()
            if segment and self.source.live and segment.cadence.breaks_at(item.time):
                self._note_break(segment, item.time, arrived)
                segment = None
            if segment is None:
                segment = Segment(self._settings, self.monitor, self._origin(item.time, arrived))
            self._last_arrival, self._flowing = arrived, True
            for window in segment.close_windows(item.time, arrived):
                self._submit(window, stop)
            if isinstance(item, Frame):
                segment.add_frame(item, live=self.source.live)
            if self.source.live and arrived - segment.clock.due(item.time) > MAX_LAG:
                raise StreamError(f"its frames are over {MAX_LAG:g} s late")

    def _note_break(self, segment: "Segment", resumed: Fraction, arrived: float) -> None:
        # Timestamps may also just jump, so no more is counted than the silence explains.
        last = segment.cadence.last or resumed
        silent_until = last + Fraction(max(0, arrived - segment.clock.due(last)))
        missing = segment.cadence.missing_before(min(resumed, silent_until))
        self.monitor.count("frames_dropped", missing)
        self.monitor.report_fault("stalled", "frames are missing")

    def _origin(self, stamp: Fraction, arrived: float) -> Fraction:
        """The timestamp that stands for time 0, which stays the first frame ever read."""
        if self._first_arrival is None:
            self._first_arrival = arrived
        return stamp - Fraction(round(max(self.monitor.time, arrived - self._first_arrival), 3))

    def _submit(self, window: ClosedWindow, stop: threading.Event) -> None:
        self._retry = FIRST_RETRY
        if not self._settings.real_time:
            self._queue.wait_for_room(self.monitor, stop)
            now = time.monotonic()  # out of real time, nothing is due before there is room for it
            window = ClosedWindow(window.frames, window.time, now, now, now, now)
        if not stop.is_set():
            self._queue.put(self.monitor, window)


class Segment:
    """A run of frames with no gap in it, cut into windows. No window spans two segments."""

    def __init__(
        self, settings: LoopSettings, monitor: SourceMonitor, origin: Fraction = Fraction(0)
    ) -> None:
        self.clock, self.cadence = SourceClock(), FrameCadence()
        self._monitor, self._origin, clip = monitor, origin, settings.card.clip
        checker = FrameChecker(clip)

        def scale(frame: Frame) -> ScaledFrame:
            monitor.count("frames_scaled")
            return checker(frame)

        self._windower = Windower(settings.window, clip.frames, settings.step, scale)

    def close_windows(self, stamp: Fraction, arrived: float) -> Iterator[ClosedWindow]:
        """Yield the windows that are complete, now that the source has reached `stamp`."""
        self.clock.note(stamp, arrived)
        due = self.clock.due
        for window in self._windower.close_until(stamp):
            end, newest = window.end, window.frames[-1].time
            seconds = float(end - self._origin)
            instants = (window.start + offset for offset in self._windower.offsets)
            frames = mark_frozen(window.frames, instants)
            yield ClosedWindow(frames, seconds, due(end), due(newest), due(stamp), arrived)

    def add_frame(self, frame: Frame, *, live: bool) -> None:
        self._monitor.count("frames_read")
        if live:
            if self.cadence.last is not None and frame.time < self.cadence.last:
                self._monitor.count("frames_dropped")  # its moment has passed
                return
            self._monitor.count("frames_dropped", self.cadence.missing_before(frame.time))
            self.cadence.note(frame.time)
        self._monitor.time = float(frame.time - self._origin)
        self._windower.add_frame(frame)
