"""What really happened: a list of events, or the log of a replay."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from pydantic import BaseModel

from cabinbench.bench.streams import logs
from cabinbench.bench.streams.alarm_tables import ALARM, alarm_spellings
from cabinbench.bench.streams.logs import PossibleSources, Rows
from cabinbench.bench.streams.source_names import same_source
from cabinbench.core.data.columns import find_column, label_column
from cabinbench.core.data.drive_lists import read_export
from cabinbench.core.data.drive_tables import check_all_real
from cabinbench.core.data.drives import merge_spans
from cabinbench.core.data.frame_times import FrameTime
from cabinbench.core.data.tables import Table
from cabinbench.core.data.times import CLOCK, RELATIVE, Base
from cabinbench.core.errors import InputError, some_of, suggest
from cabinbench.core.options import DataOptions
from cabinbench.core.settings import validate
from cabinbench.core.text import folded
from cabinbench.runtime.replay.log import FORMAT
from cabinbench.runtime.replay.playlist import Span


@dataclass(frozen=True)
class SourceTruth:
    """What really happened at one source. Spans are in order and don't overlap."""

    incidents: Sequence[Span]
    attacked: Sequence[Span] = ()
    parts: Sequence[Span] = ()
    """The videos that a replay joined. Empty where only the events are known."""
    groups: Sequence[str | None] = ()
    places: Mapping[float, str] = field(default_factory=dict)
    """Where the incident with each start was read, for messages."""


@dataclass(frozen=True)
class GroundTruth:
    """What a list of events, or a replay's log, says about all its sources."""

    truths: dict[Base, dict[str, SourceTruth]]
    """By source, in each kind of time that the file has."""
    replayed: bool = False
    attack: str | None = None
    cautions: list[str] = field(default_factory=list)
    incidents_known: bool = True
    unreadable: list[str] = field(default_factory=list)
    """Why each clip that a replay left out couldn't be read."""
    possible_sources: PossibleSources = field(default_factory=dict)


class _LoggedFrame(BaseModel):
    time: float
    length: float
    clock: float | None
    attacked: bool
    incident: int | None
    part: int
    group: str | None


def read_truth(
    file: Path,
    alarm_label: str | None,
    time_of: FrameTime,
    *,
    in_video: bool = False,
    alarms: Sequence[str] = (),
) -> GroundTruth:
    """Read replay's log, or a table of events. `time_of` times any frame numbers in it.

    `alarms` are all the model's, if it has several. The file may then have events of only some.
    """
    table = logs.read_log(file, "replay", FORMAT)
    label = label_column(table) if isinstance(table, Table) else None
    if alarms[1:] and not (
        isinstance(table, Table) and (not table.rows or (label and table.values(label)))
    ):
        raise InputError(
            f"the model has the alarms {some_of(alarms)}; give {file} a column 'label'"
        )
    if not isinstance(table, Table):
        return from_replay(table)
    flag = find_column(table, ALARM[:1])
    labels = sorted(set(table.values(label))) if label else []
    real = alarm_spellings(table, label, alarm_label) if label and alarm_label else set(labels)
    others = _other_labels(file, labels, alarm_label, alarms)
    for place, row in table.rows:
        if flag or (label and labels and not row[label]):
            raise InputError(f"{place}: list only real events, each with a label or none with one")
    timed = logs.read_timed(table, time_of, exclude=[label], in_video=in_video)
    cautions = timed.cautions + ([] if labels else check_all_real(table, timed.unread, alarm_label))
    cautions += others
    truths = {}
    for base, spans in timed.spans.items():
        by_source: dict[str, dict[Span, str]] = defaultdict(dict)
        for (place, row), source, span in zip(table.rows, timed.sources, spans, strict=True):
            if not (label and labels) or row[label] in real:
                by_source[source][span] = place
        found = {source: _truth_of_spans(own) for source, own in by_source.items()}
        truths[base] = found or {"": SourceTruth(())}
    return GroundTruth(truths, cautions=cautions, possible_sources=timed.possible_sources)


def read_exported_truth(
    file: Path,
    alarm_label: str | None,
    options: DataOptions,
    video: Path | None = None,
    alarms: Sequence[str] = (),
) -> GroundTruth | None:
    """Read an annotation tool's or a public data set's file. None if it is neither."""
    if (drives := read_export(file, options, video=video)) is None:
        return None
    labels = sorted({incident.label for drive in drives for incident in drive.incidents} - {""})
    cautions, truths = _other_labels(file, labels, alarm_label, alarms), {}
    for drive in drives:
        if drive.excerpt:
            cautions.append(
                f"Only {drive.excerpt} s of {drive.id} was annotated, and the rest counts as quiet."
            )
        real = {
            (incident.start, incident.end): incident.place
            for incident in drive.incidents
            if alarm_label is None or folded(incident.label) in ("", folded(alarm_label))
        }
        truths[drive.id if drives[1:] else ""] = _truth_of_spans(real)
    return GroundTruth({RELATIVE: truths}, cautions=cautions)


def _truth_of_spans(places: Mapping[Span, str]) -> SourceTruth:
    return SourceTruth(merge_spans(places), places={span[0]: at for span, at in places.items()})


def _other_labels(
    file: Path, labels: list[str], alarm_label: str | None, alarms: Sequence[str]
) -> list[str]:
    """A caution on the labels that are no alarm's. A file with no others is refused."""
    if alarm_label is None:
        if labels[1:]:
            raise InputError(f"{file} has the labels {some_of(labels)}; name one with --alarm")
        return []
    others = [name for name in labels if folded(name) not in map(folded, (alarm_label, *alarms))]
    if labels and others == labels:
        mend = suggest(alarm_label, labels)
        raise InputError(f"{file} has no label '{alarm_label}'; with --alarm, {mend}")
    return [f"Events labelled {some_of(others)} count as quiet time."] if others else []


def truths_for(source: str, truths: dict[str, SourceTruth]) -> dict[str, SourceTruth]:
    """Keep the events that name this source, and those that name none."""
    return {name: truth for name, truth in truths.items() if not name or same_source(name, source)}


def from_replay(rows: Rows) -> GroundTruth:
    (place, heading), frames = (
        rows[0],
        [validate(_LoggedFrame, row, where=at) for at, row in rows[1:]],
    )
    if not frames:
        raise InputError(f"{place}: no frame was replayed")
    frames.sort(key=lambda frame: frame.time)
    truths = {RELATIVE: {"": _truth_of_frames(frames, [frame.time for frame in frames])}}
    if frames[0].clock:
        truths[CLOCK] = {"": _truth_of_frames(frames, [frame.clock or 0 for frame in frames])}
    known, cautions = bool(heading.get("incidents_known")), []
    if not known:
        cautions.append("The replay was given no events, so every alarm counts as false.")
    unreadable = [str(why) for why in heading.get("unreadable") or ()]
    return GroundTruth(truths, True, heading.get("attack"), cautions, known, unreadable)


def _truth_of_frames(frames: list[_LoggedFrame], times: list[float]) -> SourceTruth:
    edges = [*times, times[-1] + frames[-1].length]

    def runs(key: str) -> Iterator[tuple[_LoggedFrame, Span]]:
        """Each run of frames with one value of `key`, as its first frame and its span."""
        for _, same in groupby(range(len(frames)), lambda index: getattr(frames[index], key)):
            indices = list(same)
            yield frames[indices[0]], (edges[indices[0]], edges[indices[-1] + 1])

    parts = list(runs("part"))
    return SourceTruth(
        [span for frame, span in runs("incident") if frame.incident is not None],
        [span for frame, span in runs("attacked") if frame.attacked],
        [span for _, span in parts],
        [frame.group for frame, _ in parts],
    )
