"""An alarm log against what really happened: missed alarms, time to alarm, false alarms."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from scipy.special import gammaincinv

from cabinbench.bench.stats.metrics import rate_of
from cabinbench.bench.streams.alarm_logs import AlarmLog, Tick
from cabinbench.bench.streams.matching import Findings, Matcher
from cabinbench.bench.streams.results import Moment, Score
from cabinbench.bench.streams.source_names import same_source, shown, some_shown
from cabinbench.bench.streams.truth import Happened, Truth
from cabinbench.core.data.times import CLOCK, RELATIVE, Base
from cabinbench.core.errors import InputError
from cabinbench.core.text import letters_of


def score_log(
    log: AlarmLog, happened: Happened, *, hours: float | None = None, offset: float = 0
) -> list[Score]:
    """One score, or two where an attack was on for a part of the time."""
    needs_hours = log.step is None and not happened.replayed
    if needs_hours != (hours is not None):
        raise InputError(
            "a log of alarms alone doesn't say how long the pipeline watched; give --hours"
            if needs_hours
            else "these logs show how long the pipeline watched; leave out --hours"
        )
    base = _shared_base(log, happened)
    findings: defaultdict[bool, Findings] = defaultdict(Findings)
    findings[False].quiet_seconds = 3600 * (hours or 0)
    for source, ticks, truth in _paired(log, happened, base):
        moved = [
            t._replace(time=t.time + offset, until=t.until and t.until + offset) for t in ticks
        ]
        _check_overlap(moved, truth, log)
        Matcher(source, moved, log, truth).add_to(findings)
    if findings[False].quiet_seconds < 0:
        raise InputError(f"the events alone last longer than --hours {hours:g}")
    names = {False: "clean" if happened.replayed else "all", True: happened.attack or "attacked"}
    found = [on for on in (False, True) if findings[on] != Findings()] or [False]
    return [_score(names[on], findings[on]) for on in found]


def _shared_base(log: AlarmLog, happened: Happened) -> Base:
    shared = [base for base in log.ticks if base in happened.truths]
    if log.live and happened.replayed:  # each began to count at its own start
        shared = [base for base in shared if base != RELATIVE]
    if not shared:
        theirs, ours = (" or ".join(bases) for bases in (happened.truths, log.ticks))
        ours = CLOCK if log.live else ours or "seconds that start again"
        raise InputError(f"the alarms are timed in {ours}, but the events in {theirs}; use one")
    return CLOCK if log.live is not False and CLOCK in shared else shared[0]


def _paired(
    log: AlarmLog, happened: Happened, base: Base
) -> Iterator[tuple[str, list[Tick], Truth]]:
    by_source, truths = log.ticks[base], happened.truths[base]
    if list(truths) == [""]:
        # Cameras in one car share its events by the clock; drives don't share their seconds.
        if len(by_source) > 1 and (
            happened.replayed or (base == RELATIVE and truths[""].incidents)
        ):
            raise InputError(
                f"the alarms come from {some_shown(by_source)}; pick one with --camera, or give "
                "the events a 'source' column"
            )
        yield from ((source, ticks, truths[""]) for source, ticks in by_source.items())
        return
    if list(by_source) == [""] and len(truths) == 1:
        by_source = {next(iter(truths)): by_source[""]}
    by_source = {source: ticks for source, ticks in by_source.items() if source or ticks}
    paired: dict[str, Truth] = {}
    for name, truth in truths.items():
        found = [name] if name in by_source else [s for s in by_source if same_source(name, s)]
        if not found and log.step is None and "" not in by_source:
            for other in (*by_source, *truths):
                if other != name and letters_of(other) == letters_of(name):
                    raise InputError(
                        f"are '{shown(name)}' and '{shown(other)}' one source? Spell them alike"
                    )
            found = [name]  # a drive with no alarm has no row
        if len(found) != 1 or found[0] in paired:
            raise InputError(
                f"the events name the source '{shown(name)}', and the alarms have "
                f"{some_shown(by_source) or 'no source column'}; name each source alike in both"
            )
        paired[found[0]] = truth
    for source in by_source | paired:
        yield source, by_source.get(source, []), paired.get(source, Truth(()))


def events_of(source: str, truths: dict[str, Truth]) -> dict[str, Truth]:
    """Those that name this source, or none."""
    return {name: truth for name, truth in truths.items() if not name or same_source(name, source)}


def _check_overlap(ticks: list[Tick], truth: Truth, log: AlarmLog) -> None:
    """Logs of different times would give a pipeline that missed everything and was never wrong."""
    spans = truth.parts or (truth.incidents if log.step else ())
    if ticks and spans:
        first, last = min(tick.time for tick in ticks), max(tick.time for tick in ticks)
        if last < spans[0][0] or first > spans[-1][1] + log.window:
            raise InputError(
                f"the alarms run from {first:.0f} to {last:.0f} s, and the events from "
                f"{spans[0][0]:.0f} to {spans[-1][1]:.0f} s; if the clocks differ, give --offset"
            )


def _score(name: str, found: Findings) -> Score:
    missed = [outcome for outcome in found.outcomes if outcome.delay is None]
    delays = [round(outcome.delay, 3) for outcome in found.outcomes if outcome.delay is not None]
    count, hours = len(found.false_alarms), found.quiet_seconds / 3600
    parts = list(found.quiet_parts.values())
    return Score(
        name=name,
        missed_alarms=rate_of(
            [o.delay is None for o in found.outcomes], [o.group for o in found.outcomes]
        ),
        unwatched=sum(not outcome.watched for outcome in missed),
        too_short=found.too_short,
        median_seconds_to_alarm=median(delays) if delays else None,
        longest_seconds_to_alarm=max(delays, default=None),
        false_alarms=count,
        quiet_hours=hours,
        false_alarms_per_hour=count / hours if hours else None,
        # The one-sided 95% bound on a Poisson rate.
        false_alarms_per_hour_at_most=gammaincinv(count + 1, 0.95) / hours if hours else None,
        quiet_time_in_alarm=min(1, found.alarm_seconds / found.quiet_seconds) if hours else None,
        quiet_clips_alarmed=rate_of([raised for _, raised in parts], [group for group, _ in parts]),
        blind_hours=found.blind_seconds / 3600,
        missed_at=[
            Moment(source=shown(outcome.source), time=outcome.span[0]) for outcome in missed
        ],
        false_at=[
            Moment(source=shown(source), time=round(t, 3)) for source, t in found.false_alarms
        ],
    )
