"""One source's alarms against its incidents.

A tick's time is the end of its window, so an incident still shows in one a window after it ends.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from cabinbench.bench.streams.alarm_logs import AlarmLog, Tick
from cabinbench.bench.streams.truth import Truth, merged
from cabinbench.runtime.replay.playlist import Span

SLACK = 1.0
"""Seconds either side of an incident in which an alarm isn't false, as its times are rough."""
_TINY = 1e-4  # logs round their times


@dataclass(frozen=True)
class Outcome:
    source: str
    span: Span
    group: str
    delay: float | None
    """Until the alarm. None if there was none."""
    watched: bool


@dataclass
class Findings:
    """Under one condition, for any number of sources."""

    outcomes: list[Outcome] = field(default_factory=list)
    too_short: int = 0
    false_alarms: list[tuple[str, float]] = field(default_factory=list)
    quiet_seconds: float = 0
    alarm_seconds: float = 0
    """Of the quiet ones."""
    blind_seconds: float = 0
    quiet_parts: dict[tuple[str, int], tuple[str, bool]] = field(default_factory=dict)
    """For each joined clip with no incident: its group, and whether it raised an alarm."""


class Spans:
    def __init__(self, spans: Iterable[Span]) -> None:
        self.spans = merged(spans)
        self._starts = [start for start, _ in self.spans]

    def touch(self, start: float, end: float) -> bool:
        index = bisect_right(self._starts, end) - 1
        return index >= 0 and self.spans[index][1] > start

    def within(self, start: float, end: float) -> float:
        first, last = max(0, bisect_right(self._starts, start) - 1), bisect_left(self._starts, end)
        return sum(max(0, min(b, end) - max(a, start)) for a, b in self.spans[first:last])


class Matcher:
    def __init__(self, source: str, ticks: Sequence[Tick], log: AlarmLog, truth: Truth) -> None:
        self._source, self._log, self._truth = source, log, truth
        # A window's first and last frames are this far inside its ends. That matters only at
        # joins, where a clip hardly longer than a window would otherwise get no verdict.
        self._margin = log.window / (2 * log.window_frames) if log.window_frames else _TINY
        self._reach = reach = log.window - 2 * self._margin
        self._starts = [start for start, _ in truth.parts]
        joins = [(start, start + reach - 2 * _TINY) for start in self._starts]
        if truth.parts:
            joins += [(-math.inf, self._starts[0]), (truth.parts[-1][1], math.inf)]
        self._uncounted = Spans(joins)
        after = log.window
        self._excused = Spans(self._around(span, SLACK, after + SLACK) for span in truth.incidents)
        self._attacked = Spans(self._around(span, 0, after) for span in truth.attacked)
        self._every_tick = sorted(ticks, key=lambda tick: tick.time)
        counted = sorted(filter(None, map(self._counted, ticks)), key=lambda tick: tick.time)
        self._ticks = list(self._held(counted))

    def add_to(self, findings: defaultdict[bool, Findings]) -> None:
        """`findings` are kept apart by whether an attack was on."""
        self._match_incidents(findings)
        self._find_false_alarms(findings)
        if self._log.step is None:
            self._time_without_verdicts(findings)
        else:
            self._time_silences(findings, self._log.step)

    def _part_at(self, time: float) -> int:
        return bisect_right(self._starts, time) - 1

    def _around(self, span: Span, before: float, after: float) -> Span:
        """Widened, but never past a join."""
        parts = self._truth.parts or [(-math.inf, math.inf)]
        first, last = (
            parts[max(0, self._part_at(t))] for t in (span[0], max(span[0], span[1] - _TINY))
        )
        return max(first[0], span[0] - before), min(last[1], span[1] + after)

    def _counted(self, tick: Tick) -> Tick | None:
        """None if its window spans a join. Otherwise its time is kept inside its part."""
        newest_frame = tick.time - self._margin + _TINY / 2
        part = max(0, self._part_at(newest_frame))
        if not self._uncounted.touch(newest_frame, newest_frame):
            part_end = self._truth.parts[part][1] if self._truth.parts else math.inf
            time = min(tick.time + _TINY / 2, part_end - _TINY / 2)
            until, delay = tick.until and max(time, tick.until), tick.delay + tick.time - time
            return tick._replace(time=time, until=until, delay=delay)
        clear = self._starts[part] + self._reach
        if (
            tick.until
            and tick.time < clear < tick.until
            and not self._uncounted.touch(clear, clear)
        ):
            return tick._replace(time=clear)  # it outlasted the join
        return None

    def _held(self, ticks: list[Tick]) -> Iterator[Tick]:
        """As the loop holds its alarm. A join starts it afresh, and is marked as a restart."""
        last_raised, part = -math.inf, -1
        for tick in ticks:
            before, part = part, self._part_at(tick.time)
            if part != before or tick.restart:
                last_raised, tick = -math.inf, tick._replace(restart=True)
            if tick.raised:
                last_raised = tick.time
            elif tick.raised is False and tick.time - last_raised < self._log.hold - _TINY:
                tick = tick._replace(raised=True)
            yield tick

    def _match_incidents(self, findings: defaultdict[bool, Findings]) -> None:
        times = [tick.time for tick in self._ticks]
        lasting = Spans((tick.time, tick.until) for tick in self._ticks if tick.until)
        attacked = Spans(self._truth.attacked)
        for number, span in enumerate(self._truth.incidents):
            start, end = self._around(span, 0, self._log.window)
            inside = self._ticks[bisect_left(times, start) : bisect_left(times, end)]
            into = findings[attacked.touch(span[0] + _TINY, max(span[0], span[1] - _TINY))]
            countable = end - start - self._uncounted.within(start, end)
            if not inside and self._truth.parts and countable < (self._log.step or 3 * _TINY):
                into.too_short += 1
                continue
            first = next((tick for tick in inside if tick.raised), None)
            delay = first and max(0, first.time + first.delay - start)
            watched = self._log.step is None or any(tick.raised is not None for tick in inside)
            group = self._group(self._part_at(start)) or f"{self._source} {number}"
            delay = 0 if lasting.touch(start, start) else delay
            into.outcomes.append(Outcome(self._source, span, group, delay, watched))

    def _find_false_alarms(self, findings: defaultdict[bool, Findings]) -> None:
        step, is_on = self._log.step or 0, False
        for tick in self._ticks:
            into = findings[self._attacked.touch(tick.time, tick.time)]
            is_on = is_on and not tick.restart and self._log.step is not None
            if tick.raised is None:
                into.blind_seconds += step
                continue
            if not self._excused.touch(tick.time, tick.time):
                if tick.raised and not is_on:
                    into.false_alarms.append((self._source, tick.time))
                into.quiet_seconds += step
                into.alarm_seconds += step * tick.raised
                self._note_part(into, self._part_at(tick.time), tick.raised)
            is_on = tick.raised

    def _time_silences(self, findings: defaultdict[bool, Findings], step: float) -> None:
        for earlier, later in pairwise(self._every_tick):
            before, after = earlier.time, later.time
            if after - before > 2.5 * step and not later.restart:
                silent = after - before - step - self._uncounted.within(before + step, after)
                if silent > _TINY:
                    findings[self._attacked.touch(before, after)].blind_seconds += silent

    def _note_part(self, into: Findings, part: int, raised: bool) -> None:
        if self._truth.parts[1:] and not self._excused.within(*self._truth.parts[part]):
            group = self._group(part) or f"{self._source} {part}"
            _, earlier = into.quiet_parts.get((self._source, part), (group, False))
            into.quiet_parts[self._source, part] = group, earlier or raised

    def _time_without_verdicts(self, findings: defaultdict[bool, Findings]) -> None:
        """Without a replay's log the whole time isn't known here, and only what to take off it."""
        not_quiet = Spans([*self._uncounted.spans, *self._excused.spans])
        not_clean = Spans([*not_quiet.spans, *self._attacked.spans])

        def quiet_in(spans: Iterable[Span]) -> Iterator[tuple[Findings, float]]:
            for span in spans:
                quiet, clean = (span[1] - span[0] - s.within(*span) for s in (not_quiet, not_clean))
                for attacked, seconds in ((False, clean), (True, quiet - clean)):
                    if seconds > _TINY:
                        yield findings[attacked], seconds

        alarms = merged((tick.time, tick.until or tick.time) for tick in self._ticks)
        for into, seconds in quiet_in(alarms):
            into.alarm_seconds += seconds
        for into, seconds in quiet_in(self._truth.parts):
            into.quiet_seconds += seconds
        if not self._truth.parts:
            findings[False].quiet_seconds -= not_quiet.within(-math.inf, math.inf)

    def _group(self, part: int) -> str | None:
        return self._truth.groups[part] if self._truth.groups else None
