"""A pipeline's log of alarms, and reading one from our own loop's events."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from cabinbench.bench.streams.logs import PossibleSources, Rows
from cabinbench.bench.streams.source_names import matching_sources, shown, some_shown
from cabinbench.core.data.times import CLOCK, RELATIVE, Base
from cabinbench.core.errors import InputError, some_of
from cabinbench.core.protocols import EngineInfo
from cabinbench.core.settings import validate
from cabinbench.core.text import folded

USUAL_WINDOW = 2.0


class LogEntry(NamedTuple):
    """One verdict of a pipeline, or one alarm if it logs nothing else."""

    time: float
    raised: bool | None
    """None where the pipeline couldn't see."""
    delay: float = 0
    """Seconds from `time` until the verdict was known."""
    until: float | None = None
    """For a log of alarms alone: when this one ended."""
    restart: bool = False
    """Whether the pipeline was started again just before it. That pause is no gap in a run."""

    def shifted(self, seconds: float) -> "LogEntry":
        return self._replace(time=self.time + seconds, until=self.until and self.until + seconds)


Entries = dict[Base, dict[str, list[LogEntry]]]
"""A log's entries by source, in each kind of time that it has."""


@dataclass(frozen=True)
class AlarmLog:
    """What a pipeline said about each of its sources, and the settings that it ran with."""

    entries: Entries
    step: float | None
    """Seconds between verdicts. None if only alarms are logged."""
    window: float = USUAL_WINDOW
    window_frames: int | None = None
    hold: float = 0
    in_a_row: int = 1
    """How many windows in a row must raise an alarm before it starts."""
    alarm_label: str | None = None
    live: bool | None = None
    engine: EngineInfo | None = None
    model: str | None = None
    cautions: list[str] = field(default_factory=list)
    possible_sources: PossibleSources = field(default_factory=dict)

    def with_settings(self, given: dict[str, Any]) -> "AlarmLog":
        """Add the settings of the pipeline that a table of its verdicts can't state."""
        if given and self.engine:
            option = next(iter(given)).replace("_", "-")
            raise InputError(f"this log states its own window and hold; leave out --{option}")
        if given.get("hold") and self.step is None:
            raise InputError("--hold needs a log of every verdict, and this one has alarms alone")
        return replace(self, **given)

    def only_source(self, camera: str) -> "AlarmLog":
        names = {name: None for by_source in self.entries.values() for name in by_source}
        found = matching_sources(camera, names)
        if len(found) != 1:
            logged = some_shown(names) or "no sources"
            raise InputError(f"--camera {shown(camera)}: the log has {logged}")
        own = {base: {found[0]: by_source[found[0]]} for base, by_source in self.entries.items()}
        return replace(self, entries=own)


class _AlarmRule(BaseModel):
    threshold: float | None = None
    windows_in_a_row: int = Field(default=1, ge=1)


class _StartEvent(BaseModel):
    model: str
    engine: EngineInfo
    sources: list[str]
    live: bool
    clock: float | None
    alarm_label: str | None
    alarms: dict[str, _AlarmRule] = {}
    hold_seconds: float
    window_seconds: float | None = Field(gt=0)
    """None with a stride. The verdicts then give it, and the rate too if that is None."""
    window_frames: int = Field(gt=0)
    rate: float | None = Field(gt=0)


class _AlarmVerdict(BaseModel):
    raised: bool | None
    probability: float | None


class _VerdictEvent(BaseModel):
    source: str
    time: float
    clock: float | None
    status: str = "ok"
    label: str | None
    alarm_probability: float | None = None
    alarms: dict[str, _AlarmVerdict] = {}
    frame_time: float | None = None
    latency_ms: float
    window_seconds: float | None = None
    step_seconds: float | None = None

    def raises(self, alarm: str, threshold: float | None) -> bool | None:
        by_label = None if self.label is None else self.label == alarm
        own = self.alarms.get(alarm)
        raised, probability = (
            (own.raised, own.probability) if own else (by_label, self.alarm_probability)
        )
        if threshold is None:
            return raised
        if probability is not None and probability >= threshold:
            return True
        return False if probability is not None and self.status == "ok" else None

    @property
    def delay(self) -> float:
        """It may be negative, as a verdict needs only its newest frame and not its window's end."""
        lead = 0 if self.frame_time is None else self.time - self.frame_time
        return (self.latency_ms / 1000 if self.clock else 0) - lead


def from_our_events(
    rows: Rows, alarm_label: str | None = None, threshold: float | None = None
) -> AlarmLog:
    """Read what `run` printed. Several runs may follow one another, if their settings agree."""
    firsts = [index for index, (_, row) in enumerate(rows) if row.get("event") == "start"]
    starts = [validate(_StartEvent, rows[index][1], where=rows[index][0]) for index in firsts]
    start, own = starts[0], {"sources", "clock", "live"}
    if any(other.model_dump(exclude=own) != start.model_dump(exclude=own) for other in starts):
        raise InputError(f"{rows[0][0]}: later runs in this log have another engine or settings")
    alarm = _chosen_alarm(start, alarm_label, rows[0][0])
    window, step = _window_and_step(start, rows)
    names = [name for each in starts for name in each.sources]
    # The seconds start again with each run, so they can't be used where a source comes twice.
    usable = {RELATIVE: len(set(names)) == len(names), CLOCK: all(each.clock for each in starts)}
    entries: Entries = {base: {name: [] for name in names} for base in usable if usable[base]}
    raises = partial(_VerdictEvent.raises, alarm=alarm, threshold=threshold)
    for run, first, after in zip(starts, firsts, [*firsts[1:], len(rows)], strict=True):
        for base, by_source in entries.items():
            for source, found in _entries_of_run(
                run, rows[first:after], base, raises, step
            ).items():
                by_source.setdefault(source, []).extend(found)
    return AlarmLog(
        entries,
        step,
        window,
        start.window_frames,
        start.hold_seconds,
        start.alarms.get(alarm, _AlarmRule()).windows_in_a_row,
        alarm,
        any(each.live for each in starts),
        start.engine,
        start.model,
    )


def _chosen_alarm(start: _StartEvent, named: str | None, place: str) -> str:
    """With one alarm, `named` is only what the events call it."""
    labels = list(start.alarms) or list(filter(None, [start.alarm_label]))
    if not labels:
        raise InputError(f"{place}: the model has no 'alarm' label, so it raised none")
    meant = [label for label in labels if not labels[1:] or folded(label) == folded(named or "")]
    if not meant:
        raise InputError(
            f"{place}: the model has the alarms {some_of(labels)}; name one with --alarm"
        )
    return meant[0]


def _window_and_step(start: _StartEvent, rows: Rows) -> tuple[float, float]:
    window, step = start.window_seconds, start.rate and 1 / start.rate
    if window and step:
        return window, step
    found = (
        validate(_VerdictEvent, row, where=at) for at, row in rows if row.get("event") == "verdict"
    )
    stated = [(verdict.window_seconds or 0, verdict.step_seconds or 0) for verdict in found]
    windows, steps = zip(*stated or [(USUAL_WINDOW, 1)], strict=True)
    step = step or median(steps) or 1
    return window or median(windows) or step, step


def _entries_of_run(
    run: _StartEvent,
    rows: Rows,
    base: Base,
    raises: Callable[[_VerdictEvent], bool | None],
    step: float,
) -> dict[str, list[LogEntry]]:
    """One run's entries by source. A camera that fell silent is unwatched until the run stopped."""
    verdicts: dict[str, list[_VerdictEvent]] = {source: [] for source in run.sources}
    stopped = None
    for place, row in rows:
        if row.get("event") == "verdict":
            verdict = validate(_VerdictEvent, row, where=place)
            verdicts.setdefault(verdict.source, []).append(verdict)
        elif row.get("event") == "stop" and run.live and isinstance(row.get("clock"), float):
            stopped = row["clock"]
    by_source = {}
    for source, own in verdicts.items():
        entries = [
            LogEntry(
                verdict.time if base == RELATIVE else verdict.clock or 0,
                raises(verdict),
                verdict.delay,
            )
            for verdict in own
        ]
        last_heard = own[-1].clock if own else run.clock
        if stopped and last_heard and (silence := stopped - last_heard) > 2 * step + 1:
            entries = entries or [LogEntry(0 if base == RELATIVE else last_heard, None)]
            entries.append(LogEntry(entries[-1].time + silence, None))
        by_source[source] = [entry._replace(restart=True) for entry in entries[:1]] + entries[1:]
    return by_source
