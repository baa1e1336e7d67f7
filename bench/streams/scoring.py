"""Scoring an alarm log against what really happened: misses, time to alarm and false alarms."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any, TypedDict

from scipy.special import gammaincinv

from cabinbench.bench.stats.event_rates import event_rate_interval
from cabinbench.bench.stats.metrics import rate_of
from cabinbench.bench.streams.alarm_logs import AlarmLog, LogEntry
from cabinbench.bench.streams.alarm_tables import read_alarm_log
from cabinbench.bench.streams.logs import frame_timer
from cabinbench.bench.streams.matching import AlarmMatcher, MatchTotals, Verdicts
from cabinbench.bench.streams.results import Score, StreamResults
from cabinbench.bench.streams.source_names import matching_sources, shown, some_shown
from cabinbench.bench.streams.truth import (
    GroundTruth,
    SourceTruth,
    read_exported_truth,
    read_truth,
    truths_for,
)
from cabinbench.core.data.times import CLOCK, RELATIVE, Base
from cabinbench.core.errors import InputError
from cabinbench.core.text import letters_of
from cabinbench.core.video.reader import check_fps


class ScoreOptions(TypedDict, total=False):
    hours: float | None
    window: float | None
    window_frames: int | None
    hold: float | None
    offset: float
    alarm: str | None
    camera: str | None
    fps: float | None
    fields: Sequence[str]
    threshold: float | None
    windows_in_a_row: int | None


def score_files(alarms: Path, events: Path, options: ScoreOptions) -> StreamResults:
    _check_options(options)
    alarm, camera, fps = options.get("alarm"), options.get("camera"), options.get("fps")
    given = {key: options.get(key) for key in ("window", "window_frames", "hold")}
    settings = {key: value for key, value in given.items() if value is not None}
    threshold, fields = options.get("threshold"), options.get("fields", ())
    log = read_alarm_log(alarms, alarm, fps=fps, threshold=threshold, fields=fields)
    log, title = log.with_settings(settings), f"{alarms.name} against {events.name}"
    title += "" if threshold is None else f", at a threshold of {threshold}"
    if in_a_row := options.get("windows_in_a_row"):
        if log.step is None:
            raise InputError("--windows-in-a-row needs a log of every verdict, not of alarms alone")
        log, title = replace(log, in_a_row=in_a_row), f"{title}, {in_a_row} in a row"
    alarm = alarm or log.alarm_label
    ground_truth = read_exported_truth(events, alarm, {"fps": fps})
    ground_truth = ground_truth or read_truth(events, alarm, frame_timer(fps))
    _check_shared_columns(log, ground_truth)
    if camera is not None:
        log = log.only_source(camera)
        own = {base: truths_for(camera, truths) for base, truths in ground_truth.truths.items()}
        if not all(own.values()):
            raise InputError(f"{events} has no event for --camera {shown(camera)}")
        ground_truth = replace(ground_truth, truths=own)
    return StreamResults(
        title=title,
        model=log.model,
        engine=log.engine,
        window_seconds=log.window,
        scores=score_log(log, ground_truth, options.get("hours"), options.get("offset", 0)),
        cautions=[*log.cautions, *ground_truth.cautions],
        unreadable=ground_truth.unreadable,
    )


def _check_options(options: ScoreOptions) -> None:
    for key in ("hours", "window", "window_frames", "windows_in_a_row"):
        value: Any = options.get(key)
        if value is not None and not 0 < value < 1e7:
            raise InputError(f"--{key.replace('_', '-')} must be above 0, not {value}")
    if not 0 <= (options.get("hold") or 0) < 1e7:
        raise InputError(f"--hold must be 0 or more seconds, not {options['hold']}")
    if not math.isfinite(options.get("offset", 0)):
        raise InputError(f"--offset must be a number of seconds, not {options['offset']}")
    if (threshold := options.get("threshold")) is not None and not 0 < threshold < 1:
        raise InputError(f"--threshold must be a probability between 0 and 1, not {threshold}")
    check_fps(options.get("fps"))


def _check_shared_columns(log: AlarmLog, ground_truth: GroundTruth) -> None:
    """Refuse an unread column that both files have, if it splits what was taken for one source.

    It may name cameras, and one camera's alarm must not count for another's incident.
    """
    in_events = {letters_of(name): own for name, own in ground_truth.possible_sources.items()}
    for name, in_alarms in log.possible_sources.items():
        if letters_of(name) in in_events:
            pairs = in_alarms | in_events[letters_of(name)]
            if len(pairs) > len({source for source, _ in pairs}):
                raise InputError(
                    f"the alarms and the events both have a column '{name}'; if it tells cameras "
                    "or drives apart, rename it to 'source' in both, and otherwise to 'notes'"
                )


def score_log(
    log: AlarmLog, ground_truth: GroundTruth, hours: float | None = None, offset: float = 0
) -> list[Score]:
    """Return one score, or a clean and an attacked one if an attack was on for part of the time."""
    needs_hours = log.step is None and not ground_truth.replayed
    if needs_hours != (hours is not None):
        raise InputError(
            "a log of alarms alone doesn't say how long the pipeline watched; give --hours"
            if needs_hours
            else "these logs show how long the pipeline watched; leave out --hours"
        )
    base = _shared_base(log, ground_truth)
    totals: defaultdict[bool, MatchTotals] = defaultdict(MatchTotals)
    totals[False].quiet_seconds = 3600 * (hours or 0)
    for source, entries, truth in _pair_sources(log, ground_truth, base):
        moved = [entry.shifted(offset) for entry in entries]
        _check_overlap(moved, truth, log)
        AlarmMatcher(source, Verdicts.of(moved), log, truth).add_to(totals)
    if totals[False].quiet_seconds < 0:
        raise InputError(f"the events alone last longer than --hours {hours:g}")
    names = {
        False: "clean" if ground_truth.replayed else "all",
        True: ground_truth.attack or "attacked",
    }
    found = [on for on in (False, True) if totals[on] != MatchTotals()] or [False]
    return [score_of(names[on], totals[on]) for on in found]


def _shared_base(log: AlarmLog, ground_truth: GroundTruth) -> Base:
    """The kind of time to compare the two logs in."""
    shared = [base for base in log.entries if base in ground_truth.truths]
    if log.live and ground_truth.replayed:  # each began to count at its own start
        shared = [base for base in shared if base != RELATIVE]
    if not shared:
        theirs, ours = (" or ".join(bases) for bases in (ground_truth.truths, log.entries))
        ours = CLOCK if log.live else ours or "seconds that start again"
        raise InputError(f"the alarms are timed in {ours}, but the events in {theirs}; use one")
    return CLOCK if log.live is not False and CLOCK in shared else shared[0]


def _pair_sources(
    log: AlarmLog, ground_truth: GroundTruth, base: Base
) -> Iterator[tuple[str, list[LogEntry], SourceTruth]]:
    """Yield each source's name, with its entries in the log and what really happened there."""
    by_source, truths = log.entries[base], ground_truth.truths[base]
    if list(truths) == [""]:
        # Cameras in one car share its events by the clock; drives don't share their seconds.
        is_one_video = ground_truth.replayed or (base == RELATIVE and truths[""].incidents)
        if len(by_source) > 1 and is_one_video:
            raise InputError(
                f"the alarms come from {some_shown(by_source)}; pick one with --camera, or give "
                "the events a 'source' column"
            )
        yield from ((source, entries, truths[""]) for source, entries in by_source.items())
        return
    if list(by_source) == [""] and len(truths) == 1:
        by_source = {next(iter(truths)): by_source[""]}
    by_source = {source: entries for source, entries in by_source.items() if source or entries}
    paired: dict[str, SourceTruth] = {}
    for name, truth in truths.items():
        found = matching_sources(name, by_source)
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
        yield source, by_source.get(source, []), paired.get(source, SourceTruth(()))


def _check_overlap(entries: list[LogEntry], truth: SourceTruth, log: AlarmLog) -> None:
    """Refuse logs of different times, which would show every incident as missed."""
    spans = truth.parts or (truth.incidents if log.step else ())
    if entries and spans:
        first, last = min(entry.time for entry in entries), max(entry.time for entry in entries)
        if last < spans[0][0] or first > spans[-1][1] + log.window:
            raise InputError(
                f"the alarms run from {first:.0f} to {last:.0f} s, and the events from "
                f"{spans[0][0]:.0f} to {spans[-1][1]:.0f} s; if the clocks differ, give --offset"
            )


def score_of(name: str, found: MatchTotals) -> Score:
    missed = [outcome for outcome in found.outcomes if outcome.delay is None]
    delays = [round(outcome.delay, 3) for outcome in found.outcomes if outcome.delay is not None]
    count, hours = len(found.false_alarms), found.quiet_seconds / 3600
    parts, outcomes = list(found.quiet_parts.values()), found.outcomes
    watched = {group: seconds / 3600 for group, seconds in found.quiet_by_group.items() if seconds}
    counts = [found.false_by_group[group] for group in watched]
    return Score(
        name=name,
        missed_alarms=rate_of([o.delay is None for o in outcomes], [o.group for o in outcomes]),
        unwatched=sum(not outcome.watched for outcome in missed),
        too_short=found.too_short,
        median_seconds_to_alarm=median(delays) if delays else None,
        longest_seconds_to_alarm=max(delays, default=None),
        false_alarms=count,
        quiet_hours=hours,
        false_alarms_per_hour=count / hours if hours else None,
        # The one-sided 95% bound on a Poisson rate.
        false_alarms_per_hour_at_most=gammaincinv(count + 1, 0.95) / hours if hours else None,
        false_alarms_interval=event_rate_interval(counts, [*watched.values()]) if watched else None,
        quiet_time_in_alarm=min(1, found.alarm_seconds / found.quiet_seconds) if hours else None,
        quiet_clips_alarmed=rate_of([raised for _, raised in parts], [group for group, _ in parts]),
        blind_hours=found.blind_seconds / 3600,
        missed_at=[outcome.began for outcome in missed],
        false_at=found.false_alarms,
    )
