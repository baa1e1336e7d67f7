"""Matching one source's alarms with its incidents.

A verdict is timed at the end of its window, so it can show an incident up to a window after that
has ended. A join is where a replay goes from one video to the next. It alone can raise an alarm.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from cabinbench.bench.streams.alarm_logs import AlarmLog, LogEntry
from cabinbench.bench.streams.results import SourceTime
from cabinbench.bench.streams.source_names import shown
from cabinbench.bench.streams.truth import SourceTruth, merge_spans
from cabinbench.runtime.replay.playlist import Span

SLACK = 1.0
"""Seconds either side of an incident in which an alarm isn't false, as its times are rough."""
_TINY = 1e-4  # logs round their times


@dataclass(frozen=True)
class IncidentOutcome:
    """What the pipeline made of one incident."""

    began: SourceTime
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

    def overlap(self, start: float, end: float) -> float:
        first, last = max(0, bisect_right(self._starts, start) - 1), bisect_left(self._starts, end)
        return sum(max(0, min(b, end) - max(a, start)) for a, b in self.spans[first:last])


class AlarmMatcher:
    def __init__(
        self, source: str, entries: Sequence[LogEntry], log: AlarmLog, truth: SourceTruth
    ) -> None:
        self._source, self._log, self._truth = source, log, truth
        # A window's first and last frames are this far inside its ends. That matters only at
        # joins, where a clip hardly longer than a window would otherwise get no verdict.
        self._margin = log.window / (2 * log.window_frames) if log.window_frames else _TINY
        self._reach = reach = log.window - 2 * self._margin
        self._starts = [start for start, _ in truth.parts]
        joins = [(start, start + reach - 2 * _TINY) for start in self._starts]
        if truth.parts:
            joins += [(-math.inf, self._starts[0]), (truth.parts[-1][1], math.inf)]
        self._uncounted = SpanSet(joins)
        after = log.window
        self._excused = SpanSet(self._widen(span, SLACK, after + SLACK) for span in truth.incidents)
        self._attacked = SpanSet(self._widen(span, 0, after) for span in truth.attacked)
        self._all_entries = sorted(entries, key=lambda entry: entry.time)
        counted = sorted(
            filter(None, map(self._clear_of_joins, entries)), key=lambda entry: entry.time
        )
        self._entries = list(self._with_hold(counted))

    def add_to(self, totals: defaultdict[bool, MatchTotals]) -> None:
        """Add this source's results to `totals`, whose key is whether an attack was on."""
        self._match_incidents(totals)
        self._find_false_alarms(totals)
        if self._log.step is None:
            self._count_time_for_alarms_alone(totals)
        else:
            self._count_gaps(totals, self._log.step)

    def _at(self, time: float) -> SourceTime:
        return SourceTime(source=shown(self._source), time=time)

    def _part_at(self, time: float) -> int:
        return bisect_right(self._starts, time) - 1

    def _widen(self, span: Span, before: float, after: float) -> Span:
        """Make a span longer at both ends, but never past a join."""
        parts = self._truth.parts or [(-math.inf, math.inf)]
        first = parts[max(0, self._part_at(span[0]))]
        last = parts[max(0, self._part_at(max(span[0], span[1] - _TINY)))]
        return max(first[0], span[0] - before), min(last[1], span[1] + after)

    def _clear_of_joins(self, entry: LogEntry) -> LogEntry | None:
        """The entry with its time kept inside its video, or None if its window spans a join."""
        newest_frame = entry.time - self._margin + _TINY / 2
        part = max(0, self._part_at(newest_frame))
        if not self._uncounted.touches(newest_frame, newest_frame):
            part_end = self._truth.parts[part][1] if self._truth.parts else math.inf
            time = min(entry.time + _TINY / 2, part_end - _TINY / 2)
            until, delay = entry.until and max(time, entry.until), entry.delay + entry.time - time
            return entry._replace(time=time, until=until, delay=delay)
        clear = self._starts[part] + self._reach
        outlasts_the_join = entry.until and entry.time < clear < entry.until
        if outlasts_the_join and not self._uncounted.touches(clear, clear):
            return entry._replace(time=clear)
        return None

    def _with_hold(self, entries: list[LogEntry]) -> Iterator[LogEntry]:
        """Keep each alarm on for the hold, as the loop does. A join counts as a restart."""
        last_raised, part = -math.inf, -1
        for entry in entries:
            before, part = part, self._part_at(entry.time)
            if part != before or entry.restart:
                last_raised, entry = -math.inf, entry._replace(restart=True)
            if entry.raised:
                last_raised = entry.time
            elif entry.raised is False and entry.time - last_raised < self._log.hold - _TINY:
                entry = entry._replace(raised=True)
            yield entry

    def _match_incidents(self, totals: defaultdict[bool, MatchTotals]) -> None:
        times = [entry.time for entry in self._entries]
        lasting = SpanSet((entry.time, entry.until) for entry in self._entries if entry.until)
        attacked = SpanSet(self._truth.attacked)
        for number, span in enumerate(self._truth.incidents):
            start, end = self._widen(span, 0, self._log.window)
            inside = self._entries[bisect_left(times, start) : bisect_left(times, end)]
            into = totals[attacked.touches(span[0] + _TINY, max(span[0], span[1] - _TINY))]
            countable = end - start - self._uncounted.overlap(start, end)
            if not inside and self._truth.parts and countable < (self._log.step or 3 * _TINY):
                into.too_short += 1
                continue
            first = next((entry for entry in inside if entry.raised), None)
            delay = first and max(0, first.time + first.delay - start)
            watched = self._log.step is None or any(entry.raised is not None for entry in inside)
            group = self._group(self._part_at(start)) or f"{self._source} {number}"
            delay = 0 if lasting.touches(start, start) else delay
            into.outcomes.append(IncidentOutcome(self._at(span[0]), group, delay, watched))

    def _find_false_alarms(self, totals: defaultdict[bool, MatchTotals]) -> None:
        step, is_on = self._log.step or 0, False
        for entry in self._entries:
            into = totals[self._attacked.touches(entry.time, entry.time)]
            is_on = is_on and not entry.restart and self._log.step is not None
            if entry.raised is None:
                into.blind_seconds += step
                continue
            if not self._excused.touches(entry.time, entry.time):
                if entry.raised and not is_on:
                    into.false_alarms.append(self._at(round(entry.time, 3)))
                into.quiet_seconds += step
                into.alarm_seconds += step * entry.raised
                self._note_quiet_part(into, self._part_at(entry.time), entry.raised)
            is_on = entry.raised

    def _count_gaps(self, totals: defaultdict[bool, MatchTotals], step: float) -> None:
        for earlier, later in pairwise(self._all_entries):
            before, after = earlier.time, later.time
            if after - before > 2.5 * step and not later.restart:
                silent = after - before - step - self._uncounted.overlap(before + step, after)
                if silent > _TINY:
                    totals[self._attacked.touches(before, after)].blind_seconds += silent

    def _note_quiet_part(self, into: MatchTotals, part: int, raised: bool) -> None:
        if self._truth.parts[1:] and not self._excused.overlap(*self._truth.parts[part]):
            group = self._group(part) or f"{self._source} {part}"
            _, earlier = into.quiet_parts.get((self._source, part), (group, False))
            into.quiet_parts[self._source, part] = group, earlier or raised

    def _count_time_for_alarms_alone(self, totals: defaultdict[bool, MatchTotals]) -> None:
        """Count the quiet time, for a log that has no calm verdicts to count it by.

        A replay's log gives the whole time. Otherwise `--hours` does, and this subtracts from it.
        """
        not_quiet = SpanSet([*self._uncounted.spans, *self._excused.spans])
        not_clean = SpanSet([*not_quiet.spans, *self._attacked.spans])

        def quiet_in(spans: Iterable[Span]) -> Iterator[tuple[MatchTotals, float]]:
            for span in spans:
                quiet, clean = (
                    span[1] - span[0] - s.overlap(*span) for s in (not_quiet, not_clean)
                )
                for attacked, seconds in ((False, clean), (True, quiet - clean)):
                    if seconds > _TINY:
                        yield totals[attacked], seconds

        alarms = merge_spans((entry.time, entry.until or entry.time) for entry in self._entries)
        for into, seconds in quiet_in(alarms):
            into.alarm_seconds += seconds
        for into, seconds in quiet_in(self._truth.parts):
            into.quiet_seconds += seconds
        if not self._truth.parts:
            totals[False].quiet_seconds -= not_quiet.overlap(-math.inf, math.inf)

    def _group(self, part: int) -> str | None:
        return self._truth.groups[part] if self._truth.groups else None
