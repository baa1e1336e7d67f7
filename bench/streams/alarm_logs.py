"""What a pipeline said, and reading that from our own loop's events."""

from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import BaseModel, Field

from cabinbench.bench.streams.logs import Rows
from cabinbench.core.data.times import CLOCK, RELATIVE, Base
from cabinbench.core.errors import InputError
from cabinbench.core.protocols import EngineInfo
from cabinbench.core.settings import validate

USUAL_WINDOW = 2.0


class Tick(NamedTuple):
    time: float
    raised: bool | None
    """None where the pipeline couldn't see."""
    delay: float = 0
    """From `time` until it was known."""
    until: float | None = None
    """For a log of alarms alone: when this one ended."""
    restart: bool = False
    """The pipeline was started again for this one, so the time before it is no gap in a run."""


@dataclass(frozen=True)
class AlarmLog:
    ticks: dict[Base, dict[str, list[Tick]]]
    """By source, in each kind of time that the log has."""
    step: float | None
    """Seconds between verdicts. None if only alarms are logged."""
    window: float = USUAL_WINDOW
    window_frames: int | None = None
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
    firsts = [index for index, (_, row) in enumerate(rows) if row.get("event") == "start"]
    for run, first, after in zip(starts, firsts, [*firsts[1:], len(rows)], strict=True):
        for base, by_source in ticks.items():
            for source, found in _ticks_of_run(run, rows[first:after], base).items():
                by_source.setdefault(source, []).extend(found)
    return AlarmLog(
        ticks,
        1 / start.rate,
        start.window_seconds,
        start.window_frames,
        start.hold_seconds,
        start.alarm_label,
        any(each.live for each in starts),
        start.engine,
        start.model,
    )


def _ticks_of_run(run: _Start, rows: Rows, base: Base) -> dict[str, list[Tick]]:
    """A camera that never came, or never came back, is unwatched until the run stopped."""
    verdicts: dict[str, list[_Verdict]] = {source: [] for source in run.sources}
    stopped = None
    for place, row in rows:
        if row.get("event") == "verdict":
            verdict = validate(_Verdict, row, where=place)
            verdicts.setdefault(verdict.source, []).append(verdict)
        elif row.get("event") == "stop" and run.live and isinstance(row.get("clock"), float):
            stopped = row["clock"]
    by_source = {}
    for source, own in verdicts.items():
        ticks = [
            Tick(
                verdict.time if base == RELATIVE else verdict.clock or 0,
                None if verdict.label is None else verdict.label == run.alarm_label,
                verdict.latency_ms / 1000 if verdict.clock else 0,
            )
            for verdict in own
        ]
        last_heard = own[-1].clock if own else run.clock
        if stopped and last_heard and (silence := stopped - last_heard) > 2 / run.rate + 1:
            ticks = ticks or [Tick(0 if base == RELATIVE else last_heard, None)]
            ticks.append(Tick(ticks[-1].time + silence, None))
        by_source[source] = [tick._replace(restart=True) for tick in ticks[:1]] + ticks[1:]
    return by_source
