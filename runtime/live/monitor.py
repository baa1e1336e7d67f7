"""One source's state: its faults, its alarm and its counts, and the events that these make."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.protocols import Logits
from cabinbench.runtime.live.health import PICTURE_FAULTS, View
from cabinbench.runtime.live.queues import Event
from cabinbench.runtime.live.settings import LoopSettings
from cabinbench.runtime.live.statistics import Tally


@dataclass(frozen=True)
class Job:
    """A closed window. Its moments are by `time.monotonic`."""

    views: list[View]
    time: float
    """Its end, in seconds since the source's first frame."""
    end_due: float
    newest_due: float
    closer_due: float
    closer_arrived: float


class Monitor:
    """Any thread may call it. Nothing but a sound picture and a sound engine reads as calm."""

    def __init__(self, name: str, settings: LoopSettings, emit: Callable[[Event], None]) -> None:
        self.name, self.tally, self.lock = name, Tally(), threading.RLock()
        self.time = 0.0
        """How far the source has got."""
        self._settings, self._emit = settings, emit
        self._faults: dict[str, float] = {}
        self._last_alarm: float | None = None

    def count(self, name: str, number: int = 1) -> None:
        with self.lock:
            self.tally.counts[name] += number

    def drop_window(self) -> None:
        self.count("windows_dropped")
        self.count("deadline_misses")

    def fault(self, kind: str, reason: str, job: Job | None = None) -> None:
        """Said once, until a window from after it gets a verdict."""
        with self.lock:
            if kind not in self._faults:
                self.tally.faults[kind] += 1
                self._say("fault", job, fault=kind, reason=reason)
            self._faults[kind] = job.closer_arrived if job else time.monotonic()

    def fail(self, job: Job, reason: str, engine_ms: float) -> None:
        with self.lock:
            self.count("windows_faulty")
            self.fault("engine_failed", reason, job)
            self._say_blind(job, "engine_failed", self._timings(job, engine_ms))

    def decide(self, job: Job, logits: Logits, rule: DecisionRule, engine_ms: float) -> None:
        verdict = rule.verdict(logits)
        seen = frozenset().union(*(view.faults for view in job.views)) - self._settings.ignored
        fault = next((kind for kind in PICTURE_FAULTS if kind in seen), None)
        with self.lock:
            timings = self._timings(job, engine_ms)
            if fault:
                self.count("windows_faulty")
                self.fault(fault, PICTURE_FAULTS[fault], job)
                if verdict != rule.alarm:  # an alarm stands, in case the fault is a false one
                    self._say_blind(job, fault, timings)
                    return
            else:
                self._recover(job)
            was_on = self._last_alarm is not None
            self._hold(job, raised=verdict == rule.alarm)
            is_on = self._last_alarm is not None
            self._say(
                "verdict",
                job,
                status=fault or "ok",
                label=rule.name_of(verdict),
                alarm=None if rule.alarm is None else is_on,
                alarm_probability=rule.alarm_probability(logits),
                logits=logits.tolist(),
                **timings,
            )
            if is_on != was_on:
                self.count("alarms", is_on)
                self._say("alarm_start" if is_on else "alarm_end", job)

    def _hold(self, job: Job, *, raised: bool) -> None:
        if raised:
            self._last_alarm = job.time
        elif self._last_alarm is not None:
            quiet_for = round(job.time - self._last_alarm, 6)
            if quiet_for >= (self._settings.card.hold_seconds or 0):
                self._last_alarm = None

    def _recover(self, job: Job) -> None:
        for kind, since in list(self._faults.items()):
            if job.closer_arrived > since:
                del self._faults[kind]
                self._say("recovered", job, fault=kind)

    def _say_blind(self, job: Job, status: str, timings: dict[str, float]) -> None:
        self.count("windows_blind")
        alarm = None if self._last_alarm is None else True
        unknown = dict.fromkeys(("alarm_probability", "logits"))
        self._say("verdict", job, status=status, label=None, alarm=alarm, **unknown, **timings)

    def _timings(self, job: Job, engine_ms: float) -> dict[str, float]:
        now = time.monotonic()
        timings = {
            "latency_ms": 1000 * (now - job.closer_due),
            "processing_ms": 1000 * (now - job.closer_arrived),
            "engine_ms": engine_ms,
            "age_ms": 1000 * (now - job.newest_due),
        }
        for name, milliseconds in timings.items():
            self.tally.time(name, milliseconds)
        self.count("windows")
        self.count("deadline_misses", timings["latency_ms"] > self._settings.deadline_ms)
        return {name: round(milliseconds, 2) for name, milliseconds in timings.items()}

    def _say(self, event: str, job: Job | None, **details: Any) -> None:
        clock = time.time() - (time.monotonic() - job.end_due if job else 0)
        when = {
            "time": round(job.time if job else self.time, 6),
            "clock": round(clock, 4) if self._settings.real_time else None,
        }
        self._emit({"event": event, "source": self.name, **when, **details})
