"""Deciding whether each requirement on drives passes, fails or is inconclusive."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from cabinbench.bench.drives.fleet import Fleet
from cabinbench.bench.drives.plan import FALSE_ALARMS, MISSED_ALARMS, DrivePlan
from cabinbench.bench.drives.scoring import Scored
from cabinbench.bench.runs.results import CLEAN, WORST_CASE, Interval
from cabinbench.bench.stats.event_rates import event_rate_interval, median_interval, times_needed
from cabinbench.bench.stats.intervals import rate_interval, sources_needed
from cabinbench.bench.streams.findings import LONG_ALARM, duration, per_hour, per_hour_span
from cabinbench.bench.streams.results import (
    DriveFacts,
    DriveRequirement,
    GroupResult,
    IncidentResult,
)
from cabinbench.bench.suites.requirements import Sentence
from cabinbench.bench.timing.budgets import decide
from cabinbench.core.text import counted, percent, span

_NO_GROUPS = (
    "The data doesn't say which videos share a car or a drive, so the interval may be too narrow. "
    "Give a list of drives or a 'group' column, or add 'independent: true' to the suite."
)


class Figure(NamedTuple):
    value: float
    interval: Interval
    in_words: str
    groups: int
    times_needed: float | None
    """How many times as much footage would settle the requirement, if the interval doesn't."""


def false_alarm_figure(groups: Sequence[GroupResult], bound: float) -> Figure | None:
    if not groups:
        return None
    counts, hours = [g.false_alarms for g in groups], [g.quiet_hours for g in groups]
    value, interval = sum(counts) / sum(hours), event_rate_interval(counts, hours)
    more = times_needed(counts, hours, bound) if _is_open(interval, bound) else None
    words = f"{per_hour(value)} an hour ({per_hour_span(interval)})"
    return Figure(value, interval, words, len(groups), more)


def missed_figure(incidents: Sequence[IncidentResult], bound: float) -> Figure | None:
    return _share([each.delay is None for each in incidents], [i.group for i in incidents], bound)


def delay_figure(incidents: Sequence[IncidentResult], bound: float) -> Figure | None:
    """The median, over the incidents that raised an alarm."""
    delays = [each.delay for each in incidents if each.delay is not None]
    groups = [each.group for each in incidents if each.delay is not None]
    if (slow := _share([delay > bound for delay in delays], groups, 0.5)) is None:
        return None
    low, high = median_interval(delays, groups)
    low, value = max(0, low), median(delays)
    ends = f"{low:.1f} to {high:.1f} s" if high < math.inf else f"{low:.1f} s or more"
    return Figure(value, (low, high), f"{value:.1f} s ({ends})", slow.groups, slow.times_needed)


def _share(hits: list[bool], groups: list[str], bound: float) -> Figure | None:
    if not hits:
        return None
    value, interval, count = sum(hits) / len(hits), rate_interval(hits, groups), len(set(groups))
    more = sources_needed(value, interval, bound, count) if _is_open(interval, bound) else None
    words = f"{percent(value)} ({span(interval)})"
    return Figure(value, interval, words, count, more and 1 + more / count)


def _is_open(interval: Interval, bound: float) -> bool:
    return decide(*interval, bound) == "inconclusive"


def worst_incidents(scored: Sequence[Scored]) -> list[IncidentResult]:
    """Each incident under the condition that is worst for it."""
    outcomes = defaultdict(list)
    for incident in (incident for each in scored for incident in each.played.incidents):
        outcomes[incident.source, incident.start].append(incident)
    return [max(own, key=lambda i: (i.delay is None, i.delay or 0)) for own in outcomes.values()]


def worst_groups(scored: Sequence[Scored]) -> list[GroupResult]:
    """Each group under the condition that gives it most false alarms, in the fewest hours."""
    outcomes = defaultdict(list)
    for group in (group for each in scored for group in each.played.groups):
        outcomes[group.group].append(group)
    return [
        max(
            own, key=lambda g: (g.false_alarms, -g.quiet_hours if g.false_alarms else g.quiet_hours)
        )
        for own in outcomes.values()
    ]


@dataclass(frozen=True)
class DriveGate:
    fleet: Fleet
    plan: DrivePlan
    scored: Sequence[Scored]
    drives: Sequence[DriveFacts]
    calibrated_on: frozenset[str] = frozenset()
    tuned_on: Mapping[str, Collection[str]] = field(default_factory=dict)
    """For each alarm, the groups on which an earlier round trip chose the model's rule."""

    @property
    def hours(self) -> float:
        return sum(drive.span[1] - drive.span[0] for drive in self.drives) / 3600

    def judge_all(self) -> Iterator[DriveRequirement]:
        """Each requirement is judged for each alarm that it is about, on each setup that ships."""
        for requirement in self.plan.requirements:
            setups = defaultdict(list)
            for each in self.scored:
                played = each.played
                names = {played.condition}
                names |= {played.spec, WORST_CASE} if played.spec != CLEAN else set()
                is_meant = requirement.under in names and requirement.label in (None, played.alarm)
                if is_meant and self.plan.is_gated(played.defence):
                    setups[played.setup, played.alarm].append(each)
            for (setup, alarm), scored in (setups or {("", requirement.label or ""): []}).items():
                yield self._judge(requirement, scored, setup, alarm)

    def _judge(
        self, requirement: Sentence, scored: Sequence[Scored], setup: str, alarm: str
    ) -> DriveRequirement:
        if requirement.metric == FALSE_ALARMS:
            figure = false_alarm_figure(worst_groups(scored), requirement.bound)
        else:
            measure = missed_figure if requirement.metric == MISSED_ALARMS else delay_figure
            figure = measure(worst_incidents(scored), requirement.bound)
        judged = DriveRequirement(
            text=requirement.text,
            setup=setup,
            alarm=alarm,
            outcome="inconclusive",
            value=figure.value if figure else None,
            interval=figure and (figure.interval[0], _finite(figure.interval[1])),
            found=figure.in_words if figure else "no figure",
            reason=self._unscored(requirement, scored) or "Nothing in these drives measures it.",
        )
        if figure is None or self._unscored(requirement, scored):
            return judged
        outcome = decide(*figure.interval, requirement.bound)
        if outcome == "fail":
            judged.outcome, judged.reason = "fail", "None of the interval meets it."
            return judged
        objections = list(self._objections(requirement, scored))
        if outcome == "inconclusive":
            if figure.times_needed:
                judged.hours_needed = self.hours * (figure.times_needed - 1)
            goal = "fail" if figure.value > requirement.bound else "pass"
            effect = "narrow it enough" if objections and goal == "pass" else f"make it {goal}"
            objections.append(_too_little(figure, judged.hours_needed, effect))
        judged.outcome = "inconclusive" if objections else "pass"
        judged.reason = " ".join(objections) or "The whole interval meets it."
        return judged

    def _unscored(self, requirement: Sentence, scored: Sequence[Scored]) -> str | None:
        if unreadable := len(self.fleet.unreadable):
            return f"{counted(unreadable, 'video')} couldn't be read."
        if lacking := [why for each in scored for why in each.played.no_result]:
            return f"There is no result: {lacking[0]}"
        short = max((each.score.too_short for each in scored), default=0)
        if short and requirement.metric != FALSE_ALARMS:
            return f"{counted(short, 'incident')} went unscored, in videos shorter than a window."
        return None

    def _objections(self, requirement: Sentence, scored: Sequence[Scored]) -> Iterator[str]:
        """What a pass needs besides its interval."""
        if not self.plan.independent:
            yield _NO_GROUPS
        if trained := sum("train" in split for d in self.fleet.drives for split in d.splits):
            yield f"It counts {counted(trained, 'video')} of the train split; give --split."
        if self.calibrated_on and (seen := len(self.calibrated_on & self.fleet.file_hashes)):
            yield f"It counts {counted(seen, 'video')} that calibrated the engine; use others."
        if all(each.played.changed_nothing for each in scored):
            yield "The attack changed none of the engine's answers, so it was no real attempt."
        groups = {group for drive in self.fleet.drives for group in drive.groups}
        if tuned := len(groups.intersection(self.tuned_on.get(scored[0].played.alarm, ()))):
            yield f"The threshold was chosen on {tuned} of these groups; gate on the others."
        # A stuck alarm hides its condition's false alarms, but not another condition's misses.
        worst = max if requirement.metric == FALSE_ALARMS else min
        stuck = worst(each.score.quiet_time_in_alarm or 0 for each in scored)
        if stuck > LONG_ALARM:
            yield f"The alarm was on for {percent(stuck)} of the quiet time; this figure hides it."
        blind = min(each.score.blind_hours for each in scored)
        if requirement.metric == FALSE_ALARMS and blind > self.hours / 2:
            yield f"Faults left no verdict for {duration(blind)}, which is most of the footage."
        if requirement.metric not in (FALSE_ALARMS, MISSED_ALARMS):
            yield from self._hidden_misses(requirement, worst_incidents(scored))

    def _hidden_misses(self, requirement: Sentence, found: list[IncidentResult]) -> Iterator[str]:
        """A model that catches only the plainest incidents is quick on those."""
        is_gated = any(
            (other.metric, other.under) == (MISSED_ALARMS, requirement.under)
            and other.label in (None, requirement.label)
            for other in self.plan.requirements
        )
        missed = sum(incident.delay is None for incident in found)
        if missed > len(found) / 2 and not is_gated:
            yield f"It hides {missed} missed incidents; add a requirement on missed alarms."


def _finite(end: float) -> float | None:
    return end if end < math.inf else None


def _too_little(figure: Figure, hours: float | None, effect: str) -> str:
    found = f"Only part of the interval meets it, with {counted(figure.groups, 'source')}."
    if figure.times_needed is None or hours is None:
        return f"{found} The figure is so near the limit that more hours would hardly settle it."
    sources = counted(math.ceil(figure.groups * (figure.times_needed - 1) - 1e-6), "more source")
    amount = f"{hours:,.0f}" if hours >= 10 else f"{hours:.2g}"
    return f"{found} About {amount} more hours, from {sources} like these, would {effect}."
