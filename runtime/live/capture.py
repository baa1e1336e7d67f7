"""Reading one source into windows, on a thread that never waits for the engine."""

import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

from cabinbench.core.errors import CabinbenchError, StreamError
from cabinbench.core.text import safe_text
from cabinbench.core.video.playback import Frame
from cabinbench.runtime.live.clock import Cadence, SourceClock
from cabinbench.runtime.live.health import View, Viewer, as_seen_at
from cabinbench.runtime.live.monitor import Job, Monitor
from cabinbench.runtime.live.queues import Mailbox
from cabinbench.runtime.live.settings import LoopSettings
from cabinbench.runtime.live.windows import Windower
from cabinbench.runtime.sources.base import Herald, Source
from cabinbench.runtime.threads import Worker

FIRST_RETRY, LONGEST_RETRY = 0.1, 2.0
MAX_LAG = 2.0
"""Seconds behind the camera. Past it, reconnecting throws the backlog away."""
_MAX_HUNG_READERS = 8
_CONNECTING = 3  # times as long as a stall, for the handshake and the first key frame


class Capture:
    def __init__(
        self,
        source: Source,
        settings: LoopSettings,
        monitor: Monitor,
        mailbox: Mailbox[Monitor, Job],
    ) -> None:
        self.source, self.monitor = source, monitor
        self.error: str | None = None
        self._settings, self._mailbox = settings, mailbox
        self._hung: list[Worker] = []
        self._first_arrival: float | None = None

    def start(self) -> None:
        self._heard, self._flowing, self._retry = time.monotonic(), False, FIRST_RETRY
        self.stop = threading.Event()
        self.worker = Worker(self._keep_reading, self.stop)

    def watch(self) -> None:
        """Called often, from another thread, since a reader can hang inside its library."""
        if not self.source.live:
            return
        patience = 1 if self._flowing else _CONNECTING
        silence = (time.monotonic() - self._heard) / patience
        if silence > self._settings.stalled_after:
            self.monitor.fault("stalled", "no frame is arriving")
        if silence > 3 * self._settings.hung_after:
            self._hung = [worker for worker in self._hung if worker.is_alive()]
            if len(self._hung) < _MAX_HUNG_READERS:
                self.monitor.fault("lost", "its reader hung")
                self.monitor.count("reconnects")
                self.stop.set()
                self._hung.append(self.worker)
                self.start()

    def _keep_reading(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                items = self.source.connect()
                self._read(items if self.source.live else self._played(items, stop), stop)
                reason = None
            except CabinbenchError as error:
                reason = safe_text(str(error))
            if stop.is_set() or not (self.source.live or reason):
                return
            self.monitor.fault("lost", reason or "the stream ended")
            if not self.source.live:
                self.error = reason
                return
            self._heard, self._flowing = time.monotonic(), False
            stop.wait(self._retry)
            self._retry = min(2 * self._retry, LONGEST_RETRY)
            self._heard = time.monotonic()
            self.monitor.count("reconnects", not stop.is_set())

    def _played(
        self, frames: Iterator[Frame | Herald], stop: threading.Event
    ) -> Iterator[Frame | Herald]:
        """A file's frames, each when it is due, and then its end."""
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
        yield Herald(end, arrival(end))

    def _read(self, items: Iterator[Frame | Herald], stop: threading.Event) -> None:
        stretch: Stretch | None = None
        for item in items:
            if stop.is_set():
                return
            arrived = item.arrived or time.monotonic()
            if stretch and self.source.live and stretch.cadence.breaks_at(item.time):
                self._note_break(stretch, item.time, arrived)
                stretch = None
            if stretch is None:
                stretch = Stretch(self._settings, self.monitor, self._origin(item.time, arrived))
            self._heard, self._flowing = arrived, True
            for job in stretch.jobs(item.time, arrived):
                self._submit(job, stop)
            if isinstance(item, Frame):
                stretch.show(item, live=self.source.live)
            if self.source.live and arrived - stretch.clock.due(item.time) > MAX_LAG:
                raise StreamError(f"its frames are over {MAX_LAG:g} s late")

    def _note_break(self, stretch: "Stretch", resumed: Fraction, arrived: float) -> None:
        # Timestamps may also just jump, so no more is counted than the silence explains.
        last = stretch.cadence.last or resumed
        silent_until = last + Fraction(max(0, arrived - stretch.clock.due(last)))
        missing = stretch.cadence.missing_before(min(resumed, silent_until))
        self.monitor.count("frames_dropped", missing)
        self.monitor.fault("stalled", "frames are missing")

    def _origin(self, stamp: Fraction, arrived: float) -> Fraction:
        """The timestamp that stands for time 0, which stays the first frame ever read."""
        if self._first_arrival is None:
            self._first_arrival = arrived
        return stamp - Fraction(round(max(self.monitor.time, arrived - self._first_arrival), 3))

    def _submit(self, job: Job, stop: threading.Event) -> None:
        self._retry = FIRST_RETRY
        if not self._settings.real_time:
            self._mailbox.wait_for_room(self.monitor, stop)
            now = time.monotonic()
            job = Job(job.views, job.time, now, now, now, now)
        if not stop.is_set() and self._mailbox.put(self.monitor, job):
            self.monitor.drop_window()


class Stretch:
    """Frames with no gap among them. No window spans two stretches."""

    def __init__(
        self, settings: LoopSettings, monitor: Monitor, origin: Fraction = Fraction(0)
    ) -> None:
        self.clock, self.cadence = SourceClock(), Cadence()
        self._monitor, self._origin, clip = monitor, origin, settings.card.clip
        viewer = Viewer(clip)

        def scale(frame: Frame) -> View:
            monitor.count("frames_scaled")
            return viewer(frame)

        self._windower = Windower(settings.window, clip.frames, settings.step, scale)

    def jobs(self, stamp: Fraction, arrived: float) -> Iterator[Job]:
        self.clock.note(stamp, arrived)
        due = self.clock.due
        for window in self._windower.close_until(stamp):
            end, newest = window.end, window.frames[-1].time
            seconds = float(end - self._origin)
            instants = (window.start + offset for offset in self._windower.offsets)
            views = as_seen_at(window.frames, instants)
            yield Job(views, seconds, due(end), due(newest), due(stamp), arrived)

    def show(self, frame: Frame, *, live: bool) -> None:
        self._monitor.count("frames_read")
        if live:
            if self.cadence.last is not None and frame.time < self.cadence.last:
                self._monitor.count("frames_dropped")  # its moment has passed
                return
            self._monitor.count("frames_dropped", self.cadence.missing_before(frame.time))
            self.cadence.note(frame.time)
        self._monitor.time = float(frame.time - self._origin)
        self._windower.show(frame)
