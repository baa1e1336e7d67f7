"""One source's state: its faults, its alarm and its counts, and the events that these make."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.protocols import Logits
from cabinbench.runtime.live.health import PICTURE_FAULTS, ScaledFrame
from cabinbench.runtime.live.queues import Event
from cabinbench.runtime.live.settings import LoopSettings
from cabinbench.runtime.live.statistics import SourceCounts


@dataclass(frozen=True)
class ClosedWindow:
    """A complete window on its way to the engine. The last four times are by `time.monotonic`."""

    frames: list[ScaledFrame]
    time: float
    """Its end, in seconds since the source's first frame."""
    end_due: float
    newest_due: float
    """When its newest frame was due."""
    closing_due: float
    """When the first frame at or after its end, which closed it, was due."""
    closing_arrived: float


class SourceMonitor:
    """Turns one source's logits and faults into events. Any thread may call it.

    A window reads as calm only if neither its picture nor the engine has a fault.
    """

    def __init__(self, name: str, settings: LoopSettings, emit: Callable[[Event], None]) -> None:
        self.name, self.counts, self.lock = name, SourceCounts(), threading.RLock()
        self.time = 0.0
        """How far the source has got, in seconds since its first frame."""
        self._settings, self._emit = settings, emit
        self._faults: dict[str, float] = {}
        self._last_alarm: float | None = None

    def count(self, name: str, number: int = 1) -> None:
        with self.lock:
            self.counts.totals[name] += number

    def drop_window(self) -> None:
        self.count("windows_dropped")
        self.count("deadline_misses")

    def report_fault(self, kind: str, reason: str, window: ClosedWindow | None = None) -> None:
        """A fault is reported once, and lasts until a later window gets a verdict without one."""
        with self.lock:
            if kind not in self._faults:
                self.counts.faults[kind] += 1
                self._emit_event("fault", window, fault=kind, reason=reason)
            self._faults[kind] = window.closing_arrived if window else time.monotonic()

    def record_failure(self, window: ClosedWindow, reason: str, engine_ms: float) -> None:
        with self.lock:
            self.count("windows_faulty")
            self.report_fault("engine_failed", reason, window)
            self._emit_blind_verdict(
                window, "engine_failed", self._record_timings(window, engine_ms)
            )

    def record_verdict(
        self, window: ClosedWindow, logits: Logits, rule: DecisionRule, engine_ms: float
    ) -> None:
        verdict = rule.verdict(logits)
        seen = (
            frozenset().union(*(frame.faults for frame in window.frames)) - self._settings.ignored
        )
        fault = next((kind for kind in PICTURE_FAULTS if kind in seen), None)
        with self.lock:
            timings = self._record_timings(window, engine_ms)
            if fault:
                self.count("windows_faulty")
                self.report_fault(fault, PICTURE_FAULTS[fault], window)
                if verdict != rule.alarm:  # an alarm stands, in case the fault is a false one
                    self._emit_blind_verdict(window, fault, timings)
                    return
            else:
                self._recover(window)
            was_on = self._last_alarm is not None
            self._update_alarm(window, raised=verdict == rule.alarm)
            is_on = self._last_alarm is not None
            self._emit_event(
                "verdict",
                window,
                status=fault or "ok",
                label=rule.name_of(verdict),
                alarm=None if rule.alarm is None else is_on,
                alarm_probability=rule.alarm_probability(logits),
                logits=logits.tolist(),
                **timings,
            )
            if is_on != was_on:
                self.count("alarms", is_on)
                self._emit_event("alarm_start" if is_on else "alarm_end", window)

    def _update_alarm(self, window: ClosedWindow, *, raised: bool) -> None:
        if raised:
            self._last_alarm = window.time
        elif self._last_alarm is not None:
            quiet_for = round(window.time - self._last_alarm, 6)
            if quiet_for >= (self._settings.card.hold_seconds or 0):
                self._last_alarm = None

    def _recover(self, window: ClosedWindow) -> None:
        for kind, since in list(self._faults.items()):
            if window.closing_arrived > since:
                del self._faults[kind]
                self._emit_event("recovered", window, fault=kind)

    def _emit_blind_verdict(
        self, window: ClosedWindow, status: str, timings: dict[str, float]
    ) -> None:
        self.count("windows_blind")
        alarm = None if self._last_alarm is None else True
        unknown = dict.fromkeys(("alarm_probability", "logits"))
        self._emit_event(
            "verdict", window, status=status, label=None, alarm=alarm, **unknown, **timings
        )

    def _record_timings(self, window: ClosedWindow, engine_ms: float) -> dict[str, float]:
        now = time.monotonic()
        timings = {
            "latency_ms": 1000 * (now - window.closing_due),
            "processing_ms": 1000 * (now - window.closing_arrived),
            "engine_ms": engine_ms,
            "age_ms": 1000 * (now - window.newest_due),
        }
        for name, milliseconds in timings.items():
            self.counts.add_timing(name, milliseconds)
        self.count("windows")
        self.count("deadline_misses", timings["latency_ms"] > self._settings.deadline_ms)
        return {name: round(milliseconds, 2) for name, milliseconds in timings.items()}

    def _emit_event(self, event: str, window: ClosedWindow | None, **details: Any) -> None:
        clock = time.time() - (time.monotonic() - window.end_due if window else 0)
        when = {
            "time": round(window.time if window else self.time, 6),
            "clock": round(clock, 4) if self._settings.real_time else None,
        }
        self._emit({"event": event, "source": self.name, **when, **details})
