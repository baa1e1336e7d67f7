"""The loop: a thread for each source, one for the engine, one for output, and a supervisor."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import asdict

import numpy as np

from cabinbench.core.errors import EngineError
from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.model.description import ModelCard
from cabinbench.core.protocols import Backend, EngineInfo
from cabinbench.device_profiles.host import describe_host
from cabinbench.runtime.live.capture import Capture
from cabinbench.runtime.live.monitor import Job, Monitor
from cabinbench.runtime.live.queues import POLL, Event, Mailbox, Outbox
from cabinbench.runtime.live.settings import LoopSettings
from cabinbench.runtime.live.statistics import FORMAT, SourceTotals, Summary, add_up
from cabinbench.runtime.sources.base import Source
from cabinbench.runtime.threads import Worker

OpenEngine = Callable[[], AbstractContextManager[tuple[Backend, ModelCard]]]
_GRACE = 0.4  # seconds for the threads to end, and again for the last lines to be read


class Loop:
    """The engine is opened on its own thread, so that the supervisor outlives a hung one."""

    def __init__(
        self,
        open_engine: OpenEngine,
        sources: Sequence[Source],
        settings: LoopSettings,
        on_event: Callable[[Event], None],
    ) -> None:
        self._open_engine, self._settings = open_engine, settings
        self._outbox = Outbox(on_event)
        self._mailbox: Mailbox[Monitor, Job] = Mailbox()
        self._captures = [
            Capture(each, settings, Monitor(each.name, settings, self._outbox.put), self._mailbox)
            for each in sources
        ]
        self._started: list[Capture] = []
        self._ending, self._drained = threading.Event(), threading.Event()
        self._engine: EngineInfo | None = None
        self._in_hand: tuple[Monitor, float] | None = None
        self._usual_call, self._began = 0.0, time.monotonic()

    def run(self, stop: threading.Event, on_summary: Callable[[Summary], None]) -> Summary:
        """Until the files end, the time is up or `stop` is set. Only `stop.is_set` is called, so
        a signal handler may set it. `on_summary` is called before any wait for a slow reader.
        """
        writer, judge = Worker(self._outbox.serve), Worker(self._judge)
        try:
            self._supervise(judge, stop)
        finally:
            self._end(judge)
            self._outbox.close()
            writer.join(_GRACE)
            summary = self.summary()
            if self._started or stop.is_set():
                on_summary(summary)
        while writer.is_alive() and not stop.is_set() and not self._settings.real_time:
            time.sleep(POLL)
        if self._outbox.failure and not isinstance(self._outbox.failure, BrokenPipeError):
            raise self._outbox.failure
        return summary

    def summary(self) -> Summary:
        """So far. Any thread may ask."""
        monitors = [capture.monitor for capture in self._captures]
        with ExitStack() as held:
            for monitor in monitors:
                held.enter_context(monitor.lock)
            each = [dict(add_up([monitor.tally])) for monitor in monitors]
            totals = dict(add_up(monitor.tally for monitor in monitors))
        return Summary(
            **totals,
            model=self._settings.card.name,
            engine=self._engine,
            host=describe_host(),
            real_time=self._settings.real_time,
            seconds=round(time.monotonic() - self._began, 3),
            deadline_ms=self._settings.deadline_ms,
            lines_dropped=self._outbox.dropped
            + self._outbox.undelivered * self._settings.real_time,
            sources=[
                SourceTotals(**own, source=capture.monitor.name, error=capture.error)
                for own, capture in zip(each, self._captures, strict=True)
            ],
        )

    def _supervise(self, judge: Worker, stop: threading.Event) -> None:
        while self._engine is None:
            judge.raise_failure()
            if stop.is_set():
                return
            time.sleep(POLL / 5)
        self._began = time.monotonic()
        names = [capture.monitor.name for capture in self._captures]
        live = any(capture.source.live for capture in self._captures)
        self._outbox.put(start_event(self._settings, self._engine, names, live=live))
        for capture in self._captures:
            capture.start()
            self._started.append(capture)
        deadline = self._began + ((live and self._settings.seconds) or float("inf"))
        while not (stop.is_set() or self._outbox.failure or time.monotonic() > deadline):
            for capture in self._captures:
                capture.worker.raise_failure()
                capture.watch()
            hung = self._watch_engine()
            if not any(capture.worker.is_alive() for capture in self._captures):
                self._drained.set()
                if not judge.is_alive() or (hung and self._settings.real_time):
                    break
            judge.raise_failure()
            time.sleep(POLL)
        for worker in (judge, *(capture.worker for capture in self._captures)):
            worker.raise_failure()

    def _watch_engine(self) -> bool:
        in_hand, limit = self._in_hand, max(self._settings.hung_after, 10 * self._usual_call)
        if in_hand is None or time.monotonic() - in_hand[1] < limit:
            return False
        for capture in self._captures:
            capture.monitor.fault("engine_hung", f"the engine has not answered for {limit:.1f} s")
        return True

    def _end(self, judge: Worker) -> None:
        self._ending.set()
        for capture in self._started:
            capture.stop.set()
        until = time.monotonic() + _GRACE
        for worker in (judge, *(capture.worker for capture in self._started)):
            worker.join(max(0, until - time.monotonic()))
        if in_hand := self._in_hand:
            in_hand[0].drop_window()
        while left := self._mailbox.take(0):
            left[0].drop_window()
        if self._started:
            clock = round(time.time(), 4) if self._settings.real_time else None
            self._outbox.put({"event": "stop", "clock": clock})

    def _judge(self) -> None:
        with self._open_engine() as (engine, card):
            rule, began = DecisionRule.of(card), time.monotonic()
            with suppress(
                EngineError
            ):  # only its time matters; some models can't take a black clip
                engine.run(np.zeros((1, *card.clip.dims), np.uint8))
                self._usual_call = time.monotonic() - began
            self._engine = engine.info
            while not self._ending.is_set():
                last_look = self._drained.is_set()
                if self._outbox.is_full and not self._settings.real_time:
                    time.sleep(POLL)
                elif taken := self._mailbox.take(0 if last_look else POLL):
                    self._in_hand = taken[0], time.monotonic()
                    decide(engine, rule, *taken)
                    self._in_hand = None
                elif last_look:
                    return


def decide(engine: Backend, rule: DecisionRule, monitor: Monitor, job: Job) -> None:
    clips = np.stack([view.picture for view in job.views])[None]
    began = time.monotonic()
    try:
        logits = engine.run(clips)[0]
    except EngineError as error:
        monitor.fail(job, str(error), 1000 * (time.monotonic() - began))
    else:
        monitor.decide(job, logits, rule, 1000 * (time.monotonic() - began))


def start_event(
    settings: LoopSettings, engine: EngineInfo, names: list[str], *, live: bool
) -> Event:
    card = settings.card
    return {
        "event": "start",
        "format": FORMAT,
        "clock": round(time.time(), 4) if settings.real_time else None,
        "model": card.name,
        "engine": asdict(engine),
        "sources": names,
        "live": live,
        "alarm_label": card.alarm,
        "hold_seconds": card.hold_seconds or 0,
        "window_seconds": card.clip.seconds,
        "window_frames": card.clip.frames,
        "rate": settings.rate,
    }
