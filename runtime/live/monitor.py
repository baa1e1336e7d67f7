"""One source's state: its faults, its alarm and its counts, and the events that these make."""

import threading
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from cabinbench.core.errors import EngineError
from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.protocols import Backend, Logits
from cabinbench.runtime.live.health import PICTURE_FAULTS, ScaledFrame
from cabinbench.runtime.live.queues import Emit, Event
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
    """Turns one source's windows and faults into events. Any thread may call it.

    A window reads as calm only if neither its picture nor the engine has a fault.
    """

    def __init__(self, name: str, settings: LoopSettings, emit: Emit) -> None:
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

    def judge(self, window: ClosedWindow, engine: Backend, rule: DecisionRule) -> None:
        """Run the engine on a window, and report its verdict, its fault and any change of alarm."""
        fault, reason = self._picture_fault(window)
        clips = np.stack([frame.picture for frame in window.frames])[None]
        began = time.monotonic()
        try:
            logits = engine.run(clips)[0]
        except EngineError as error:
            logits, fault, reason = None, "engine_failed", str(error)
        engine_ms = 1000 * (time.monotonic() - began)
        with self.lock:
            timings = self._record_timings(window, engine_ms)
            if fault:
                self.count("windows_faulty")
                self.report_fault(fault, reason, window)
            else:
                self._recover(window)
            was_on = self._alarm_is_on
            answer = self._answer(window, logits, rule, has_fault=bool(fault))
            self._emit_event("verdict", window, status=fault or "ok", **answer, **timings)
            if self._alarm_is_on != was_on:
                self.count("alarms", self._alarm_is_on)
                self._emit_event("alarm_end" if was_on else "alarm_start", window)

    @property
    def _alarm_is_on(self) -> bool:
        return self._last_alarm is not None

    def _picture_fault(self, window: ClosedWindow) -> tuple[str | None, str]:
        """The first of `PICTURE_FAULTS` that any of the frames has, and its reason."""
        seen = {kind for frame in window.frames for kind in frame.faults} - self._settings.ignored
        return next((fault for fault in PICTURE_FAULTS.items() if fault[0] in seen), (None, ""))

    def _answer(
        self, window: ClosedWindow, logits: Logits | None, rule: DecisionRule, *, has_fault: bool
    ) -> Event:
        """A window with a fault gets no label. But an alarm stands, in case the fault is false."""
        if logits is None or (has_fault and rule.verdict(logits) != rule.alarm):
            self.count("windows_blind")
            alarm = self._alarm_is_on or None
            return {"label": None, "alarm": alarm, "alarm_probability": None, "logits": None}
        verdict = rule.verdict(logits)
        self._update_alarm(window, raised=verdict == rule.alarm)
        return {
            "label": rule.name_of(verdict),
            "alarm": None if rule.alarm is None else self._alarm_is_on,
            "alarm_probability": rule.alarm_probability(logits),
            "logits": logits.tolist(),
        }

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
