"""One source's state: its faults, its alarm and its counts, and the events that these make."""

import threading
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from cabinbench.core.errors import EngineError
from cabinbench.core.model.alarm_state import AlarmState
from cabinbench.core.model.decision import DecisionRule, SeveralAlarmsRule
from cabinbench.core.protocols import Backend, Logits
from cabinbench.runtime.live.carried_state import CarriedState
from cabinbench.runtime.live.health import PICTURE_FAULTS, ScaledFrame
from cabinbench.runtime.live.queues import Emit, Event
from cabinbench.runtime.live.settings import LoopSettings
from cabinbench.runtime.live.statistics import SourceCounts


@dataclass(frozen=True)
class ClosedWindow:
    """A complete window on its way to the engine. The last three times are by `time.monotonic`."""

    frames: list[ScaledFrame]
    time: float
    """Its end, in seconds since the source's first frame."""
    frame_time: float = 0
    """The time of its newest frame, which is before its end."""
    seconds: float = 0
    segment: int = 0
    number: int = 0
    """How many windows came before it in its segment."""
    newest_due: float = 0
    newest_arrived: float = 0
    closed: float = 0
    """When the frame arrived that showed it to be complete."""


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
        card = settings.card
        self._alarms = {label: AlarmState.of(card, label) for label in card.alarms}
        self._carried = CarriedState(card, settings.new_frames) if card.state else None
        self._segments = self._judged_segment = 0

    def begin_segment(self) -> int:
        """A number for the next run of frames with no gap in it."""
        with self.lock:
            self._segments += 1
            return self._segments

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
            self._faults[kind] = window.closed if window else time.monotonic()

    def judge(self, window: ClosedWindow, engine: Backend, rule: DecisionRule) -> None:
        """Run the engine on a window, and report its verdict, its fault and any change of alarm."""
        fault, reason = self._picture_fault(window)
        self._start_afresh_if_due(window, has_fault=bool(fault))
        clip = np.stack([frame.picture for frame in window.frames])
        began = time.monotonic()
        try:
            if self._carried:
                logits = self._carried.logits(engine, clip, window.number)
            else:
                logits = engine.run(clip[None])[0]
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
            were_on = {label: alarm.is_on for label, alarm in self._alarms.items()}
            answer = self._answer(window, logits, rule, has_fault=bool(fault))
            place = self._place_of(window)
            self._emit_event("verdict", window, status=fault or "ok", **answer, **place, **timings)
            for label, alarm in self._alarms.items():
                if alarm.is_on != were_on[label]:
                    self.count("alarms", alarm.is_on)
                    event = "alarm_start" if alarm.is_on else "alarm_end"
                    self._emit_event(event, window, label=label, frame_time=place["frame_time"])

    def _start_afresh_if_due(self, window: ClosedWindow, *, has_fault: bool) -> None:
        """No row of windows spans a gap, and no state outlives a gap or a fault."""
        after_gap, self._judged_segment = window.segment != self._judged_segment, window.segment
        if after_gap:
            for alarm in self._alarms.values():
                alarm.update(window.time, None)
        if self._carried and (after_gap or (self._faults and not has_fault)):
            self._carried.forget()

    def _place_of(self, window: ClosedWindow) -> Event:
        settings = self._settings
        place = {"window": window.number, "frame_time": round(window.frame_time, 6)}
        if settings.window is None:  # the start event couldn't state these
            step = settings.step or window.seconds * settings.new_frames / len(window.frames)
            place |= {
                "window_seconds": round(window.seconds, 6),
                "step_seconds": round(float(step), 6),
            }
        return place

    def _picture_fault(self, window: ClosedWindow) -> tuple[str | None, str]:
        """The first of `PICTURE_FAULTS` that any of the frames has, and its reason."""
        seen = {kind for frame in window.frames for kind in frame.faults} - self._settings.ignored
        return next((fault for fault in PICTURE_FAULTS.items() if fault[0] in seen), (None, ""))

    def _answer(
        self, window: ClosedWindow, logits: Logits | None, rule: DecisionRule, *, has_fault: bool
    ) -> Event:
        """A window with a fault gets no label. But an alarm stands, in case the fault is false."""
        raised = () if logits is None else rule.raised(logits)
        chances = {} if logits is None else _alarm_probabilities(rule, logits)
        alarms = {}
        for label, alarm in self._alarms.items():
            is_raised = True if label in raised else None if has_fault else False
            alarm.update(window.time, is_raised)
            alarms[label] = {
                "on": alarm.is_on,
                "raised": is_raised,
                "probability": chances.get(label),
            }
        is_on = any(alarm.is_on for alarm in self._alarms.values())
        if logits is None or (has_fault and not raised):
            self.count("windows_blind")
            blind = {"label": None, "alarm": is_on or None, "alarm_probability": None}
            return {**blind, "alarms": alarms, "logits": None}
        return {
            "label": rule.name_of(rule.verdict(logits)),
            "alarm": is_on if alarms else None,
            "alarm_probability": max(chances.values(), default=None),
            "alarms": alarms,
            "logits": logits.tolist(),
        }

    def _recover(self, window: ClosedWindow) -> None:
        for kind, since in list(self._faults.items()):
            if window.closed > since:
                del self._faults[kind]
                self._emit_event("recovered", window, fault=kind)

    def _record_timings(self, window: ClosedWindow, engine_ms: float) -> dict[str, float]:
        now = time.monotonic()
        timings = {
            "latency_ms": 1000 * (now - window.newest_due),
            "processing_ms": 1000 * (now - window.newest_arrived),
            "engine_ms": engine_ms,
            "age_ms": 1000 * (now - window.newest_due),
        }
        for name, milliseconds in timings.items():
            self.counts.add_timing(name, milliseconds)
        self.count("windows")
        self.count("deadline_misses", timings["latency_ms"] > self._settings.deadline_ms)
        return {name: round(milliseconds, 2) for name, milliseconds in timings.items()}

    def _emit_event(self, event: str, window: ClosedWindow | None, /, **details: Any) -> None:
        clock = time.time()
        if window:
            clock += window.newest_due + window.time - window.frame_time - time.monotonic()
        when = {
            "time": round(window.time if window else self.time, 6),
            "clock": round(clock, 4) if self._settings.real_time else None,
        }
        self._emit({"event": event, "source": self.name, **when, **details})


def _alarm_probabilities(rule: DecisionRule, logits: Logits) -> dict[str, float]:
    rules = rule.each if isinstance(rule, SeveralAlarmsRule) else (rule,)
    return {
        own.labels[own.alarm]: own.alarm_probability(logits) or 0.0
        for own in rules
        if own.alarm is not None
    }
