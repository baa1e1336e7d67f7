"""What a running pipeline has said so far, timed by our own clock."""

import math
import time
from contextlib import suppress
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple

from cabinbench.bench.streams.pipeline_fields import MessageFields, paths_in
from cabinbench.bench.streams.source_names import same_source, shown, some_shown
from cabinbench.core.data.incident_labels import means_alarm
from cabinbench.core.data.times import CLOCK, Notation, UnclearTimeError, parse_time
from cabinbench.core.errors import InputError, some_of
from cabinbench.core.text import counted, safe_text

_REPEATS = 5  # calm messages in a row, which a pipeline that reports only changes wouldn't send
_LONGEST_STEP = 10  # seconds
_MOST_LABELS = 50


class Said(NamedTuple):
    """One message that holds a verdict or an alarm."""

    arrived: float
    """By `time.monotonic`."""
    raised: bool | None
    """None where the pipeline couldn't see."""
    stamp: float | None = None
    """The time that the message gives, in Unix seconds."""
    latency: float | None = None
    """The seconds that the message says it took."""
    frames: float | None = None
    """How many frames the pipeline says it has had."""


class MessageLog:
    """A listener's thread calls `add`, and any other may read."""

    def __init__(self, fields: MessageFields, alarm: str | None, camera: str | None) -> None:
        self.said: list[Said] = []
        self._fields, self._alarm, self._camera = fields.with_usual_paths(), alarm, camera
        self._cameras: dict[str, None] = {}
        self._labels: dict[str, None] = {}
        self._unread, self._example = 0, ""
        self._mistake: InputError | None = None

    def add(self, message: dict[str, Any]) -> None:
        arrived = time.monotonic()
        try:
            if said := self._read(message, arrived):
                self.said.append(said)
        except InputError as error:
            self._mistake = error

    def check(self) -> None:
        """Raise for messages that can't be scored, so that nobody waits for the drives to end."""
        if self._mistake:
            raise self._mistake
        if self._camera is None and len(self._cameras) > 1:
            cameras = some_shown(list(self._cameras))
            raise InputError(f"the alarms come from {cameras}; pick one with --camera")

    def is_steady(self) -> bool:
        """Whether it gives a verdict at a steady rate, calm or not. Its silence is then a fault."""
        repeats = [
            later.arrived - earlier.arrived
            for earlier, later in pairwise(self.said[:])
            if not (earlier.raised or later.raised)
        ]
        is_regular = len(repeats) >= _REPEATS and median(repeats) <= _LONGEST_STEP
        return is_regular and not self._fields.is_sparse

    @property
    def alive_at(self) -> float:
        """When the latest verdict came. Any other message may be from another program."""
        return self.said[-1].arrived if self.said else -math.inf

    @property
    def marks_ends(self) -> bool:
        """Whether a calm message, and not silence, ends an alarm."""
        return not self._fields.is_sparse and any(said.raised is False for said in self.said)

    def why_nothing(self) -> str | None:
        """Why there is nothing to score, or None if there is something."""
        if any(said.raised is not None for said in self.said):
            return None
        if self.said:
            return "the pipeline's messages never held a verdict."
        if self._unread:
            return (
                "no message of the pipeline says whether there is an alarm; give --field "
                f"alarm=PATH. The first has {self._example}."
            )
        if self._cameras:
            cameras = some_shown(list(self._cameras))
            return f"the pipeline said nothing of {shown(self._camera or '')}, only of {cameras}."
        return "the pipeline said nothing."

    def cautions(self) -> list[str]:
        notes = []
        if self._unread and self.said:
            left_out = counted(self._unread, "message")
            notes.append(f"Left out {left_out} with no verdict. The first has {self._example}.")
        if self._labels and not any(said.raised for said in self.said):
            notes.append(f"The pipeline {self._other_labels()}.")
        return notes

    def why_misread(self) -> str | None:
        """Of several labels, none of which is the alarm's, one may be its word for the alarm."""
        if len(self._labels) < 2 or any(said.raised for said in self.said):
            return None
        return (
            f"the pipeline {self._other_labels()}; if one of those is its alarm, use that word in "
            "--alarm and in your labels, and otherwise list a drive that raises it."
        )

    def _other_labels(self) -> str:
        return f"never said '{self._alarm}', only {safe_text(some_of(self._labels))}"

    def _read(self, message: dict[str, Any], arrived: float) -> Said | None:
        row = self._fields.flatten(message, self._alarm)
        if camera := str(row.get("source") or ""):
            self._cameras[camera] = None
            if self._camera is not None and not same_source(self._camera, camera):
                return None
        if _is_ours(message):
            if message["event"] != "verdict":
                return None
            row = {"alarm": self._raised_by_us(message), "latency_ms": message.get("latency_ms")}
        if not row.keys() & {"alarm", "label"}:
            self._unread, self._example = self._unread + 1, self._example or paths_in(message)
            return None
        latency = _number(row.get("latency_ms"))
        timing = _unix_time(row.get("time")), latency and latency / 1000
        return Said(arrived, self._raised(row), *timing, _number(row.get("frames")))

    def _raised(self, row: dict[str, Any]) -> bool | None:
        if "alarm" in row or row["label"] is None:
            return row.get("alarm")
        if self._alarm is None:
            label = safe_text(row["label"][:40])
            raise InputError(
                f"the pipeline gives labels, such as '{label}'; name the alarm's with --alarm"
            )
        if len(self._labels) < _MOST_LABELS:
            self._labels[row["label"][:40]] = None
        return means_alarm(row["label"], self._alarm, "a message of the pipeline")

    def _raised_by_us(self, verdict: dict[str, Any]) -> bool | None:
        """A verdict of `run --publish`. An alarm that a fault only left on is no verdict."""
        alarms = verdict.get("alarms") or {}
        if len(alarms) < 2:
            return None if verdict.get("label") is None else verdict.get("alarm")
        for label, own in alarms.items():
            if means_alarm(label, self._alarm or "", "a verdict"):
                return None if own["raised"] is None else bool(own["on"])
        raise InputError(f"the pipeline has the alarms {some_of(alarms)}; name one with --alarm")


def _is_ours(message: dict[str, Any]) -> bool:
    """Whether it is an event of `run --publish`."""
    kind = message.get("event")
    if kind == "verdict":
        return message.keys() >= {"logits", "status", "engine_ms"}
    others = ("start", "stop", "alarm_start", "alarm_end", "fault", "recovered")
    return kind in others and "clock" in message


def _number(value: Any) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        return number if 0 <= (number := float(value)) < 1e12 else None
    return None


def _unix_time(value: Any) -> float | None:
    with suppress(UnclearTimeError):
        if value is not None and (read := parse_time(str(value), Notation())).base == CLOCK:
            return float(read.value)
    return None
