"""From each drive's alarms, wherever they came from, to one condition's figures."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from cabinbench.bench.drives.curves import Sweep
from cabinbench.bench.drives.fleet import Fleet, Recording
from cabinbench.bench.drives.plan import Condition
from cabinbench.bench.drives.timelines import timeline_of
from cabinbench.bench.runs.results import CLEAN
from cabinbench.bench.streams.alarm_logs import AlarmLog
from cabinbench.bench.streams.matching import AlarmMatcher, MatchTotals, Verdicts
from cabinbench.bench.streams.results import (
    ConditionResult,
    DriveFacts,
    GroupResult,
    IncidentResult,
    Score,
)
from cabinbench.bench.streams.scoring import score_of
from cabinbench.bench.streams.truth import SourceTruth


class Watched(NamedTuple):
    """What was said of one alarm on one drive, by our loop or by any other pipeline."""

    drive: Recording
    verdicts: Verdicts
    log: AlarmLog
    """Only its settings are read."""
    truth: SourceTruth

    def matcher(self, groups: Collection[str] | None = None) -> AlarmMatcher:
        return AlarmMatcher(self.drive.name, self.verdicts, self.log, self.truth, groups)

    def facts(self) -> DriveFacts:
        span = self.truth.parts[0][0], self.truth.parts[-1][1]
        drive, joins = self.drive, [start for start, _ in self.truth.parts[1:]]
        return DriveFacts(name=drive.name, fingerprint=drive.fingerprint, span=span, joins=joins)


class Scored(NamedTuple):
    score: Score
    played: ConditionResult


def blank_result(condition: Condition, alarm: str, engine: str) -> ConditionResult:
    return ConditionResult(
        condition=condition.name,
        spec=condition.spec,
        code_hash=condition.hash,
        alarm=alarm,
        engine=engine,
        incidents=[],
        groups=[],
    )


def score_condition(
    fleet: Fleet,
    blank: ConditionResult,
    watched: Iterable[Watched],
    *,
    suffix: str = "",
    steps: int = 0,
    groups: Collection[str] | None = None,
) -> Iterator[Scored]:
    """One result, or a clean and an attacked one if part of the footage is attacked already.

    It holds one drive at a time. With `steps`, it adds timelines and the curve over thresholds.
    """
    totals, timelines = defaultdict[bool, MatchTotals](MatchTotals), {}
    sweep, is_as_it_is = None, blank.spec == CLEAN
    for each in watched:
        truth = each.truth if is_as_it_is else replace(each.truth, attacked=())
        matcher = each._replace(truth=truth).matcher(groups)
        matcher.add_to(totals)
        if steps:
            timelines[each.drive.name] = timeline_of(matcher, steps)
        if steps and (matcher.verdicts.probability >= 0).any():
            sweep = sweep or Sweep(each.log.in_a_row)
            sweep.add(matcher)
    found = [on for on in (False, True) if totals[on] != MatchTotals()] or [False]
    for attacked in found:
        own, name = totals[attacked], blank.condition
        if found[1:]:
            name = (fleet.attack or "attacked") if attacked else CLEAN
        details = {
            "condition": name,
            "incidents": _incidents(own),
            "groups": _groups(own),
            "timelines": timelines,
            "curve": sweep.curve() if sweep and not found[1:] else None,
        }
        yield Scored(score_of(name + suffix, own), blank.model_copy(update=details))


def _incidents(totals: MatchTotals) -> list[IncidentResult]:
    return [
        IncidentResult(
            source=outcome.began.source,
            start=outcome.began.time,
            end=outcome.end,
            group=outcome.group,
            delay=None if outcome.delay is None else round(outcome.delay, 3),
        )
        for outcome in totals.outcomes
    ]


def _groups(totals: MatchTotals) -> list[GroupResult]:
    return [
        GroupResult(
            group=name, false_alarms=totals.false_by_group[name], quiet_hours=seconds / 3600
        )
        for name, seconds in totals.quiet_by_group.items()
        if seconds
    ]
