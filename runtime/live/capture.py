"""Reading one source into windows, on a thread that never waits for the engine."""

import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction

from cabinbench.core.errors import CabinbenchError, StreamError
from cabinbench.core.text import safe_text
from cabinbench.core.video.playback import Frame
from cabinbench.runtime.live.clock import FrameCadence, SourceClock
from cabinbench.runtime.live.health import FROZEN_AFTER, FrameChecker, ScaledFrame, mark_frozen
from cabinbench.runtime.live.monitor import ClosedWindow, SourceMonitor
from cabinbench.runtime.live.pacing import PacedFile
from cabinbench.runtime.live.queues import POLL, Emit
from cabinbench.runtime.live.settings import LoopSettings
from cabinbench.runtime.live.windows import CountingWindower, TimedWindower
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
                self._read(
                    items if self.source.live else PacedFile(items, self._settings, stop), stop
                )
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

    def _read(self, items: Iterable[Frame | TimeMark], stop: threading.Event) -> None:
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
            lasts_until = items.lasts_until if isinstance(items, PacedFile) else None
            for window in segment.take(item, arrived, lasts_until):
                self._submit(window, stop)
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
            window = replace(window, newest_due=now, newest_arrived=now, closed=now)
        if not stop.is_set():
            self._queue.put(self.monitor, window)


class Segment:
    """A run of frames with no gap in it, cut into windows. No window spans two segments."""

    def __init__(
        self, settings: LoopSettings, monitor: SourceMonitor, origin: Fraction = Fraction(0)
    ) -> None:
        self.clock, self.cadence = SourceClock(), FrameCadence()
        self._monitor, self._origin, clip = monitor, origin, settings.card.clip
        self._number, checker = monitor.begin_segment(), FrameChecker(clip)

        def scale(frame: Frame) -> ScaledFrame:
            monitor.count("frames_scaled")
            return checker(frame)

        self._windower: TimedWindower[ScaledFrame] | CountingWindower[ScaledFrame]
        if clip.stride:
            step = settings.step or settings.new_frames * clip.stride
            self._windower = CountingWindower(clip, step, scale)
        else:
            assert settings.window and settings.step
            self._windower = TimedWindower(settings.window, clip.frames, settings.step, scale)

    def take(
        self, item: Frame | TimeMark, arrived: float, lasts_until: Fraction | None
    ) -> Iterator[ClosedWindow]:
        """Yield each window as soon as its newest frame is there.

        `lasts_until` is how far a file is known to go, and None for a live source.
        """
        self.clock.note(item.time, arrived)
        yield from self._close(item.time, lasts_until, arrived)
        if isinstance(item, Frame):
            live = lasts_until is None
            self.add_frame(replace(item, arrived=arrived), live=live)
            next_frame = self.cadence.soonest_next() if live else item.time + item.length
            yield from self._close(next_frame, lasts_until, arrived)
            self._windower.scale_ahead(next_frame)

    def close_windows(self, stamp: Fraction, arrived: float) -> Iterator[ClosedWindow]:
        """For playing out of real time: yield the windows that have ended by `stamp`."""
        self.clock.note(stamp, arrived)
        return self._close(stamp, stamp, arrived)

    def add_frame(self, frame: Frame, *, live: bool) -> None:
        self._monitor.count("frames_read")
        last, missing = self.cadence.last, 0
        if live and last is not None and frame.time < last:
            self._monitor.count("frames_dropped")  # its moment has passed
            return
        # A file's frames may come unevenly, so only a dropout counts as missing ones there.
        if live or (last is not None and frame.time - last > FROZEN_AFTER):
            missing = self.cadence.missing_before(frame.time)
            self._monitor.count("frames_dropped", missing * live)
        self.cadence.note(frame.time)
        self._monitor.time = float(frame.time - self._origin)
        self._windower.add_frame(frame, missing)

    def _close(
        self, next_frame: Fraction, latest_end: Fraction | None, arrived: float
    ) -> Iterator[ClosedWindow]:
        for window in self._windower.close_until(next_frame, latest_end):
            newest = window.frames[-1]
            yield ClosedWindow(
                mark_frozen(window.frames, window.instants),
                time=float(window.end - self._origin),
                frame_time=float(newest.time - self._origin),
                seconds=float(window.end - window.start),
                segment=self._number,
                number=window.number,
                newest_due=self.clock.due(newest.time),
                newest_arrived=newest.arrived or arrived,
                closed=arrived,
            )
