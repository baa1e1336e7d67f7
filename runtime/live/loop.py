"""The loop: a thread for each source, one for the engine, one for output, and a supervisor."""

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import asdict
from typing import Protocol

import numpy as np

from cabinbench.core.errors import EngineError
from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.model.description import ModelCard
from cabinbench.core.protocols import Backend, EngineInfo
from cabinbench.device_profiles.host import describe_host
from cabinbench.runtime.live.capture import SourceReader, WindowQueue
from cabinbench.runtime.live.monitor import SourceMonitor
from cabinbench.runtime.live.queues import POLL, Emit, Event, EventWriter
from cabinbench.runtime.live.settings import LoopSettings
from cabinbench.runtime.live.statistics import FORMAT, RunSummary, SourceTotals, add_up
from cabinbench.runtime.sources.base import Source
from cabinbench.runtime.threads import SupervisedThread


class OpenedEngine(Protocol):
    """What the loop needs of an `Engine`, which lives in a folder above this one."""

    @property
    def backend(self) -> Backend: ...

    @property
    def card(self) -> ModelCard: ...


OpenEngine = Callable[[], AbstractContextManager[OpenedEngine]]
_GRACE = 0.4  # seconds for the threads to end, and again for the last lines to be read


class LiveLoop:
    """Watches sources in real time, and reports verdicts, alarms and faults as events.

    The engine is opened on its own thread, so that the supervisor outlives a hung one.
    """

    def __init__(
        self,
        open_engine: OpenEngine,
        sources: list[Source],
        settings: LoopSettings,
        on_event: Emit,
        tap: Emit | None = None,
    ) -> None:
        self._open_engine, self._settings = open_engine, settings
        self._events = EventWriter(on_event, tap)
        self._queue = WindowQueue()
        self._readers = [SourceReader(s, settings, self._events.put, self._queue) for s in sources]
        self._started: list[SourceReader] = []
        self._ending, self._drained = threading.Event(), threading.Event()
        self._engine: EngineInfo | None = None
        self._current_call: tuple[SourceMonitor, float] | None = None
        self._usual_call, self._began = 0.0, time.monotonic()

    def run(self, stop: threading.Event, on_summary: Callable[[RunSummary], None]) -> RunSummary:
        """Watch until the files end, the time is up or `stop` is set.

        Only `stop.is_set` is called, so a signal handler may set it. `on_summary` is called before
        any wait for a slow reader of the events.
        """
        writer, engine_thread = (
            SupervisedThread(self._events.serve),
            SupervisedThread(self._run_engine),
        )
        try:
            self._supervise(engine_thread, writer, stop)
        finally:
            self._end(engine_thread)
            self._events.close()
            writer.join(_GRACE)
            summary = self.summary()
            if self._started or stop.is_set():
                on_summary(summary)
        while writer.is_alive() and not stop.is_set() and not self._settings.real_time:
            time.sleep(POLL)
        if writer.failure and not isinstance(writer.failure, BrokenPipeError):
            raise writer.failure
        return summary

    def summary(self) -> RunSummary:
        """The totals so far. Any thread may ask for them."""
        sources = []
        with ExitStack() as held:
            for reader in self._readers:
                held.enter_context(reader.monitor.lock)
                own = add_up([reader.monitor.counts])
                sources.append(SourceTotals(**own, source=reader.monitor.name, error=reader.error))
            totals = add_up([reader.monitor.counts for reader in self._readers])
        unread = self._events.undelivered if self._settings.real_time else 0
        return RunSummary(
            **totals,
            model=self._settings.card.name,
            engine=self._engine,
            host=describe_host(),
            real_time=self._settings.real_time,
            seconds=round(time.monotonic() - self._began, 3),
            deadline_ms=self._settings.deadline_ms,
            lines_dropped=self._events.dropped + unread,
            sources=sources,
        )

    def _supervise(
        self, engine_thread: SupervisedThread, writer: SupervisedThread, stop: threading.Event
    ) -> None:
        while self._engine is None:
            engine_thread.raise_failure()
            if stop.is_set():
                return
            time.sleep(POLL / 5)
        self._began = time.monotonic()
        names = [reader.monitor.name for reader in self._readers]
        live = any(reader.source.live for reader in self._readers)
        self._events.put(start_event(self._settings, self._engine, names, live=live))
        for reader in self._readers:
            reader.start()
            self._started.append(reader)
        deadline = self._began + ((live and self._settings.seconds) or float("inf"))
        while not (stop.is_set() or writer.failure or time.monotonic() > deadline):
            for reader in self._readers:
                reader.worker.raise_failure()
                reader.watch()
            hung = self._watch_engine()
            if not any(reader.worker.is_alive() for reader in self._readers):
                self._drained.set()
                if not engine_thread.is_alive() or (hung and self._settings.real_time):
                    break
            engine_thread.raise_failure()
            time.sleep(POLL)
        for worker in (engine_thread, *(reader.worker for reader in self._readers)):
            worker.raise_failure()

    def _watch_engine(self) -> bool:
        """Return whether the engine is hung, and report that as a fault of every source."""
        call, limit = self._current_call, max(self._settings.hung_after, 10 * self._usual_call)
        if call is None or time.monotonic() - call[1] < limit:
            return False
        reason = f"the engine has not answered for {limit:.1f} s"
        for reader in self._readers:
            reader.monitor.report_fault("engine_hung", reason)
        return True

    def _end(self, engine_thread: SupervisedThread) -> None:
        self._ending.set()
        for reader in self._started:
            reader.stop.set()
        until = time.monotonic() + _GRACE
        for worker in (engine_thread, *(reader.worker for reader in self._started)):
            worker.join(max(0, until - time.monotonic()))
        if call := self._current_call:
            call[0].drop_window()
        while left := self._queue.take(0):
            left[0].drop_window()
        if self._started:
            clock = round(time.time(), 4) if self._settings.real_time else None
            self._events.put({"event": "stop", "clock": clock})

    def _run_engine(self) -> None:
        with self._open_engine() as opened:
            engine, card = opened.backend, opened.card
            rule, began = DecisionRule.of(card), time.monotonic()
            # A call to warm up, of which only the time matters. Some models fail on a black clip.
            with suppress(EngineError):
                engine.run(np.zeros((1, *card.clip.dims), np.uint8))
                self._usual_call = time.monotonic() - began
            self._engine = engine.info
            while not self._ending.is_set():
                is_last_pass = self._drained.is_set()
                if self._events.is_full and not self._settings.real_time:
                    time.sleep(POLL)
                elif taken := self._queue.take(0 if is_last_pass else POLL):
                    monitor, window = taken
                    self._current_call = monitor, time.monotonic()
                    monitor.judge(window, engine, rule)
                    self._current_call = None
                elif is_last_pass:
                    return


def start_event(
    settings: LoopSettings, engine: EngineInfo, names: list[str], *, live: bool
) -> Event:
    """The first event of a run. It states the settings that scoring its log needs."""
    card = settings.card
    return {
        "event": "start",
        "format": FORMAT,
        "clock": round(time.time(), 4) if settings.real_time else None,
        "model": card.name,
        "engine": asdict(engine),
        "sources": names,
        "live": live,
        "alarm_label": None if card.has_several_alarms else card.alarm,
        "alarms": {
            label: {"threshold": threshold, "windows_in_a_row": card.windows_to_confirm(label)}
            for label, threshold in card.alarms.items()
        },
        "hold_seconds": card.hold_seconds or 0,
        "window_seconds": card.clip.seconds,
        "window_frames": card.clip.frames,
        "rate": settings.rate if settings.step else None,
    }
