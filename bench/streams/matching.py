"""Matching one source's alarms with its incidents.

A verdict is timed at the end of its window, so it can show an incident up to a window after that
has ended. A join is where a replay goes from one video to the next. It alone can raise an alarm.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cabinbench.bench.stats.intervals import Floats
from cabinbench.bench.streams.alarm_logs import AlarmLog, LogEntry
from cabinbench.bench.streams.results import SourceTime
from cabinbench.bench.streams.source_names import shown
from cabinbench.bench.streams.truth import SourceTruth
from cabinbench.core.data.drives import merge_spans
from cabinbench.core.model.alarm_state import AlarmState, alarm_spans
from cabinbench.runtime.replay.playlist import Span

Flags = NDArray[np.bool_]

SLACK = 1.0
"""Seconds either side of an incident in which an alarm isn't false, as its times are rough."""
_TINY = 1e-4  # logs round their times


@dataclass(frozen=True)
class IncidentOutcome:
    """What the pipeline made of one incident."""

    began: SourceTime
    end: float
    group: str
    delay: float | None
    """Seconds until the alarm, or None if it was missed."""
    watched: bool


@dataclass
class MatchTotals:
    """What has been found under one condition, summed over any number of sources."""

    outcomes: list[IncidentOutcome] = field(default_factory=list)
    too_short: int = 0
    false_alarms: list[SourceTime] = field(default_factory=list)
    quiet_seconds: float = 0
    false_by_group: Counter[str] = field(default_factory=Counter)
    quiet_by_group: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    """The quiet seconds of each group, where the log shows them."""
    alarm_seconds: float = 0
    """The quiet seconds during which the alarm was on."""
    blind_seconds: float = 0
    quiet_parts: dict[tuple[str, int], tuple[str, bool]] = field(default_factory=dict)
    """For each joined clip with no incident: its group, and whether it raised an alarm."""


class SpanSet:
    """Stretches of time, which can be searched quickly."""

    def __init__(self, spans: Iterable[Span]) -> None:
        self.spans = merge_spans(spans)
        self._starts = [start for start, _ in self.spans]

    def touches(self, start: float, end: float) -> bool:
        index = bisect_right(self._starts, end) - 1
        return index >= 0 and self.spans[index][1] > start

    def contains(self, times: Floats) -> Flags:
        ends = np.array([-math.inf, *(end for _, end in self.spans)])
        return np.asarray(ends[np.searchsorted(self._starts, times, "right")] > times)

    def overlap(self, start: float, end: float) -> float:
        first, last = max(0, bisect_right(self._starts, start) - 1), bisect_left(self._starts, end)
        return sum(max(0, min(b, end) - max(a, start)) for a, b in self.spans[first:last])


class Verdicts(NamedTuple):
    """One source's log as columns, with the meanings of `LogEntry`. A long drive has millions."""

    time: Floats
    raised: Flags
    faulty: Flags
    """Whether the pipeline had a fault. Unless it raised the alarm anyway, it couldn't see."""
    delay: Floats
    until: Floats
    restart: Flags
    probability: Floats
    """NaN where it isn't known, as is `until`."""

    @classmethod
    def of(cls, entries: Iterable[LogEntry]) -> "Verdicts":
        rows = [
            (e.time, bool(e.raised), e.raised is None, e.delay, e.until or None, e.restart, None)
            for e in entries
        ]
        columns = np.array(rows, np.float64).reshape(-1, len(cls._fields)).T
        time, raised, faulty, delay, until, restart, probability = columns
        return cls(time, raised > 0, faulty > 0, delay, until, restart > 0, probability)

    @property
    def blind(self) -> Flags:
        return self.faulty & ~self.raised

    def take(self, which: NDArray[Any]) -> "Verdicts":
        return Verdicts._make(column[which] for column in self)


class WatchedIncident(NamedTuple):
    span: Span
    group: str
    verdicts: slice | None
    """Those that could show it. None if every window on it spans a join."""


class AlarmMatcher:
    """`log` gives the pipeline's settings. With `groups`, the other groups' videos don't count."""

    def __init__(
        self,
        source: str,
        verdicts: Verdicts,
        log: AlarmLog,
        truth: SourceTruth,
        groups: Collection[str] | None = None,
    ) -> None:
        self.log, self.truth, self._source, self._groups = log, truth, source, groups
        # A window's first and last frames are this far inside its ends. That matters only at
        # joins, where a clip hardly longer than a window would otherwise get no verdict.
        self._margin = log.window / (2 * log.window_frames) if log.window_frames else _TINY
        self._reach = reach = log.window - 2 * self._margin
        self._starts = [start for start, _ in truth.parts]
        joins = [(start, start + max(0, reach - 2 * _TINY)) for start in self._starts]
        if truth.parts:
            joins += [(-math.inf, self._starts[0]), (truth.parts[-1][1], math.inf)]
        if groups is not None:
            joins += [span for n, span in enumerate(truth.parts) if self._group(n) not in groups]
        self._uncounted = SpanSet(joins)
        after = log.window
        self._excused = SpanSet(self._widen(span, SLACK, after + SLACK) for span in truth.incidents)
        self._attacked = SpanSet(self._widen(span, 0, after) for span in truth.attacked)
        order = np.argsort(verdicts.time, kind="stable")
        self._all_times, self._all_restarts = verdicts.time[order], verdicts.restart[order]
        self.verdicts = counted = self._clear_of_joins(verdicts)
        """Those that count, in order. A join is a restart."""
        self._parts = self._parts_at(counted.time)
        counted.restart[np.diff(self._parts, prepend=-2) != 0] = True
        self.quiet = ~self._excused.contains(counted.time)
        self.hold = max(0, log.hold - 2 * _TINY)
        self.alarm_is_on, self._alarm_starts = self._follow_alarm()

    def add_to(self, totals: defaultdict[bool, MatchTotals]) -> None:
        """Add this source's results to `totals`, whose key is whether an attack was on."""
        self._match_incidents(totals)
        attacked = self._attacked.contains(self.verdicts.time)
        for on in np.unique(attacked).tolist():
            self._find_false_alarms(totals[on], attacked == on)
        if self.log.step is None:
            self._count_time_for_alarms_alone(totals)
        else:
            self._count_gaps(totals, self.log.step)

    def incidents(self) -> Iterator[WatchedIncident]:
        for number, span in enumerate(self.truth.incidents):
            start, end = self._widen(span, 0, self.log.window)
            group = self._group(self._part_at(start))
            if self._groups is not None and group not in self._groups:
                continue
            first, after = np.searchsorted(self.verdicts.time, (start, end)).tolist()
            countable = end - start - self._uncounted.overlap(start, end)
            too_short = self.truth.parts and countable < (self.log.step or 3 * _TINY)
            inside = None if first == after and too_short else slice(first, after)
            yield WatchedIncident(span, group or f"{self._source} {number}", inside)

    def _at(self, time: float) -> SourceTime:
        return SourceTime(source=shown(self._source), time=time)

    def _part_at(self, time: float) -> int:
        return bisect_right(self._starts, time) - 1

    def _parts_at(self, times: Floats) -> NDArray[np.intp]:
        return np.asarray(np.searchsorted(self._starts, times, "right") - 1)

    def _widen(self, span: Span, before: float, after: float) -> Span:
        """Make a span longer at both ends, but never past a join."""
        parts = self.truth.parts or [(-math.inf, math.inf)]
        first = parts[max(0, self._part_at(span[0]))]
        last = parts[max(0, self._part_at(max(span[0], span[1] - _TINY)))]
        return max(first[0], span[0] - before), min(last[1], span[1] + after)

    def _clear_of_joins(self, logged: Verdicts) -> Verdicts:
        """Drop the verdicts whose windows span a join, and keep the others inside their videos."""
        newest_frame = logged.time - self._margin + _TINY / 2
        parts = np.array(self.truth.parts or [(-math.inf, math.inf)])
        start, end = parts[self._parts_at(newest_frame).clip(0)].T
        counts, clear = ~self._uncounted.contains(newest_frame), start + self._reach
        outlasts_the_join = (logged.time < clear) & (clear < logged.until)
        time = np.where(counts, np.minimum(logged.time + _TINY / 2, end - _TINY / 2), clear)
        moved = logged._replace(
            time=time,
            until=np.maximum(time, logged.until),
            delay=logged.delay + np.where(counts, logged.time - time, 0),
        )
        kept = np.flatnonzero(counts | (outlasts_the_join & ~self._uncounted.contains(clear)))
        return moved.take(kept[np.argsort(time[kept], kind="stable")])

    def _follow_alarm(self) -> tuple[Flags, Flags]:
        """At each verdict: whether the alarm is on, by the loop's rule, and whether it starts."""
        verdicts = self.verdicts
        if self.log.step is None:
            return verdicts.raised, verdicts.raised
        is_on, starts = np.zeros((2, len(verdicts.time)), bool)
        for first, after in pairwise([*np.flatnonzero(verdicts.restart), len(is_on)]):
            run = slice(first, after)
            columns = verdicts.time[run], verdicts.raised[run], verdicts.faulty[run]
            for start, end in alarm_spans(AlarmState(self.log.in_a_row, self.hold), *columns):
                is_on[run][start:end] = starts[first + start] = True
        return is_on, starts

    def _match_incidents(self, totals: defaultdict[bool, MatchTotals]) -> None:
        verdicts, attacked = self.verdicts, SpanSet(self.truth.attacked)
        lasting, seeing = SpanSet(self._logged_alarms(lasting_only=True)), ~verdicts.blind
        for span, group, inside in self.incidents():
            into = totals[attacked.touches(span[0] + _TINY, max(span[0], span[1] - _TINY))]
            if inside is None:
                into.too_short += 1
                continue
            start, delay = self._widen(span, 0, 0)[0], None
            if lasting.touches(start, start):
                delay = 0.0
            elif (alarming := self.alarm_is_on[inside] & seeing[inside]).any():
                first = inside.start + alarming.argmax()
                delay = max(0.0, float(verdicts.time[first] + verdicts.delay[first] - start))
            watched = self.log.step is None or bool(seeing[inside].any())
            into.outcomes.append(IncidentOutcome(self._at(span[0]), span[1], group, delay, watched))

    def _logged_alarms(self, *, lasting_only: bool) -> Iterable[Span]:
        time, until = self.verdicts.time, self.verdicts.until
        kept = ~np.isnan(until) if lasting_only else slice(None)
        return zip(time[kept].tolist(), np.fmax(time, until)[kept].tolist(), strict=True)

    def _find_false_alarms(self, into: MatchTotals, among: Flags) -> None:
        step, blind = self.log.step or 0, self.verdicts.blind
        quiet = among & self.quiet & ~blind
        into.blind_seconds += step * int((among & blind).sum())
        into.quiet_seconds += step * int(quiet.sum())
        into.alarm_seconds += step * int((quiet & self.alarm_is_on).sum())
        for index in np.flatnonzero(quiet & self._alarm_starts):
            into.false_alarms.append(self._at(round(float(self.verdicts.time[index]), 3)))
            into.false_by_group[self._cluster(self._parts[index])] += 1
        alarmed = set(np.unique(self._parts[quiet & self.alarm_is_on]).tolist())
        parts, counts = np.unique(self._parts[quiet], return_counts=True)
        for part, count in zip(parts.tolist(), counts.tolist(), strict=True):
            into.quiet_by_group[self._cluster(part)] += step * count
            if self.truth.parts[1:] and not self._excused.overlap(*self.truth.parts[part]):
                group = self._group(part) or f"{self._source} {part}"
                into.quiet_parts[self._source, part] = group, part in alarmed

    def _count_gaps(self, totals: defaultdict[bool, MatchTotals], step: float) -> None:
        is_gap = (np.diff(self._all_times) > 2.5 * step) & ~self._all_restarts[1:]
        for index in np.flatnonzero(is_gap):
            before, after = self._all_times[index : index + 2].tolist()
            silent = after - before - step - self._uncounted.overlap(before + step, after)
            if silent > _TINY:
                totals[self._attacked.touches(before, after)].blind_seconds += silent

    def _count_time_for_alarms_alone(self, totals: defaultdict[bool, MatchTotals]) -> None:
        """Count the quiet time, for a log that has no calm verdicts to count it by.

        A replay's log gives the whole time. Otherwise `--hours` does, and this subtracts from it.
        """
        not_quiet = SpanSet([*self._uncounted.spans, *self._excused.spans])
        not_clean = SpanSet([*not_quiet.spans, *self._attacked.spans])

        def quiet_in(span: Span) -> Iterator[tuple[MatchTotals, float]]:
            quiet, clean = (span[1] - span[0] - s.overlap(*span) for s in (not_quiet, not_clean))
            for attacked, seconds in ((False, clean), (True, quiet - clean)):
                if seconds > _TINY:
                    yield totals[attacked], seconds

        for alarm in merge_spans(self._logged_alarms(lasting_only=False)):
            for into, seconds in quiet_in(alarm):
                into.alarm_seconds += seconds
        for part, span in enumerate(self.truth.parts):
            for into, seconds in quiet_in(span):
                into.quiet_seconds += seconds
                into.quiet_by_group[self._cluster(part)] += seconds
        if not self.truth.parts:
            totals[False].quiet_seconds -= not_quiet.overlap(-math.inf, math.inf)

    def _group(self, part: int) -> str | None:
        return self.truth.groups[part] if self.truth.groups else None

    def _cluster(self, part: int) -> str:
        """What a part's false alarms go together with: its group, or else its source."""
        return self._group(part) or shown(self._source)
