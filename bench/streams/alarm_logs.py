"""What a pipeline said: our loop's events, or any program's verdicts or alarms."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from cabinbench.bench.streams import logs
from cabinbench.bench.streams.logs import CLOCK, RELATIVE, Base, Rows
from cabinbench.core.errors import InputError, some_of
from cabinbench.core.protocols import EngineInfo
from cabinbench.core.settings import validate
from cabinbench.runtime.live.statistics import FORMAT

USUAL_WINDOW = 2.0
_FLAG = TypeAdapter(bool)
_MILLISECONDS: TypeAdapter[float] = TypeAdapter(Annotated[float, Field(ge=0, lt=1e9)])
_BLANK = (None, "")
Value = TypeVar("Value")


class Tick(NamedTuple):
    time: float
    raised: bool | None
    """None where the pipeline couldn't see."""
    delay: float = 0
    """From `time` until it was known."""
    until: float | None = None
    """For a log of alarms alone: when this one ended."""


@dataclass(frozen=True)
class AlarmLog:
    ticks: dict[Base, dict[str, list[Tick]]]
    """By source, in each kind of time that the log has."""
    step: float | None
    """Seconds between verdicts. None if only alarms are logged."""
    window: float = USUAL_WINDOW
    margin: float = 0
    """How far the window's first and last frames are from its ends."""
    hold: float = 0
    alarm_label: str | None = None
    live: bool | None = None
    engine: EngineInfo | None = None
    model: str | None = None
    cautions: list[str] = field(default_factory=list)


class _Start(BaseModel):
    model: str
    engine: EngineInfo
    sources: list[str]
    live: bool
    clock: float | None
    alarm_label: str | None
    hold_seconds: float
    window_seconds: float = Field(gt=0)
    window_frames: int = Field(gt=0)
    rate: float = Field(gt=0)


class _Verdict(BaseModel):
    source: str
    time: float
    clock: float | None
    label: str | None
    latency_ms: float


def read_alarm_log(file: Path, alarm_label: str | None) -> AlarmLog:
    rows = logs.read_rows(file)
    if logs.heading_of(rows, "start", newest_format=FORMAT):
        return from_our_events(rows)
    if logs.heading_of(rows, "replay", newest_format=1 << 30):
        raise InputError(f"{file} is replay's log; give the alarms first, and it second")
    return _from_any_pipeline(file, rows, alarm_label)


def from_our_events(rows: Rows) -> AlarmLog:
    """Several runs' lines may follow one another, if they ran the same model in the same way."""
    starts = [validate(_Start, row, where=at) for at, row in rows if row.get("event") == "start"]
    start, own = starts[0], {"sources", "clock", "live"}
    if any(other.model_dump(exclude=own) != start.model_dump(exclude=own) for other in starts):
        raise InputError(f"{rows[0][0]}: later runs in this log have another engine or settings")
    if start.alarm_label is None:
        raise InputError(f"{rows[0][0]}: the model has no 'alarm' label, so it raised none")
    names = [name for each in starts for name in each.sources]
    # The seconds start again with each run, so they can't be used where a source comes twice.
    bases = [RELATIVE] * (len(set(names)) == len(names)) + [CLOCK] * all(s.clock for s in starts)
    ticks: dict[Base, dict[str, list[Tick]]] = {base: {n: [] for n in names} for base in bases}
    runs, running = iter(starts), start
    for place, row in rows:
        if row.get("event") == "start":
            running = next(runs)
        elif row.get("event") == "verdict":
            verdict = validate(_Verdict, row, where=place)
            raised = None if verdict.label is None else verdict.label == start.alarm_label
            delay = verdict.latency_ms / 1000 if verdict.clock else 0
            for base, by_source in ticks.items():
                time = verdict.time if base == RELATIVE else verdict.clock or 0
                by_source.setdefault(verdict.source, []).append(Tick(time, raised, delay))
        elif row.get("event") == "stop" and running.live and isinstance(row.get("clock"), float):
            _mark_the_end(ticks, running, row["clock"])
    return AlarmLog(
        ticks,
        1 / start.rate,
        start.window_seconds,
        start.window_seconds / (2 * start.window_frames),
        start.hold_seconds,
        start.alarm_label,
        any(each.live for each in starts),
        start.engine,
        start.model,
    )


def _mark_the_end(ticks: dict[Base, dict[str, list[Tick]]], run: _Start, clock: float) -> None:
    """So that a camera that never came back counts as unwatched until the run stopped."""
    for source, own in ticks.get(CLOCK, {}).items():
        if source in run.sources and own and (silence := clock - own[-1].time) > 2 / run.rate + 1:
            for by_source in ticks.values():
                by_source[source].append(Tick(by_source[source][-1].time + silence, None))


def _from_any_pipeline(file: Path, rows: Rows, alarm_label: str | None) -> AlarmLog:
    known = [(place, logs.known_values(place, row)) for place, row in rows]
    columns = {name for _, values in known for name in values}
    by_label = "label" in columns and "alarm" not in columns
    cautions = _check_label(file, labels_in(known), alarm_label) if by_label else []
    by_source, bases = defaultdict(list), []
    for place, values in known:
        start, end, base = logs.read_span(place, values)
        bases.append(base)
        raised = _parsed(_FLAG, place, values, "alarm") if "alarm" in columns else True
        if by_label:
            raised = (
                None if values.get("label") in _BLANK else is_label(values["label"], alarm_label)
            )
        delay = (_parsed(_MILLISECONDS, place, values, "latency_ms") or 0) / 1000
        by_source[logs.source_of(values)].append(Tick(start, raised, delay, end))
    quiet_rows = any(not tick.raised for own in by_source.values() for tick in own)
    step = None
    if "end" not in columns and ("alarm" in columns or quiet_rows):
        ticks = {source: _one_for_each_time(own) for source, own in by_source.items()}
        step = _usual_step(file, ticks.values())
    else:
        ticks = {source: [t for t in own if t.raised] for source, own in by_source.items()}
    if unused := sorted({name for _, row in rows for name in row} - logs.KNOWN_COLUMNS):
        meaning = "a sound verdict" if step else "an alarm"
        cautions.append(f"Rows of {file} count as {meaning}, whatever their {some_of(unused)}.")
    each_base = dict.fromkeys(logs.one_base(file, bases), ticks or {"": []})
    return AlarmLog(each_base, step, alarm_label=alarm_label, cautions=cautions)


def _one_for_each_time(ticks: list[Tick]) -> list[Tick]:
    """Where times are rounded, several verdicts share one; an alarm among them stands."""
    ranked = sorted(ticks, key=lambda tick: (tick.time, [None, False, True].index(tick.raised)))
    return list({tick.time: tick._replace(until=None) for tick in ranked}.values())


def _usual_step(file: Path, sources: Iterable[list[Tick]]) -> float:
    gaps = [after.time - before.time for own in sources for before, after in pairwise(own)]
    if not gaps or median(gaps) > 10:
        raise InputError(
            f"{file} has an 'alarm' or 'label' column but no regular verdicts; log every verdict, "
            "or log each alarm as a row with 'start' and 'end'"
        )
    return median(gaps)


def labels_in(known: Rows) -> list[str]:
    return sorted({str(row["label"]) for _, row in known if row.get("label") not in _BLANK})


def _check_label(file: Path, labels: list[str], alarm_label: str | None) -> list[str]:
    """Even one label must be named: it may be the calm one, of a pipeline that never fired."""
    if alarm_label is None:
        raise InputError(f"{file} has the labels {some_of(labels)}; name the alarm's with --alarm")
    if any(is_label(label, alarm_label) for label in labels):
        return []
    alike = [label for label in labels if alarm_label.casefold() not in label.casefold()]
    if typos := get_close_matches(alarm_label, alike, cutoff=0.75):
        raise InputError(f"{file} has no label '{alarm_label}'; did you mean '{typos[0]}'?")
    return [f"{file} never says '{alarm_label}', only {some_of(labels) or 'nothing'}."]


def is_label(value: Any, alarm_label: str | None) -> bool:
    return alarm_label is None or str(value).strip().casefold() == alarm_label.casefold()


def _parsed(kind: TypeAdapter[Value], place: str, values: dict[str, Any], key: str) -> Value | None:
    try:
        return None if values.get(key) in _BLANK else kind.validate_python(values[key])
    except ValidationError:
        mend = "true or false, or 1 or 0" if key == "alarm" else "milliseconds"
        raise InputError(f"{place}: {key} is '{values[key]}'; give {mend}") from None
