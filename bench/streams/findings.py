"""A stream's scores in words."""

from statistics import median

import yaml

from cabinbench.bench.runs.results import Interval
from cabinbench.bench.streams.results import OperatingPoint, Score, StreamResults
from cabinbench.core.text import counted, percent

LONG_ALARM = 0.05
"""An alarm that is on for more of the quiet time than this is no use, however seldom it starts."""
_NO_BOUND = 1e5  # an hour, which is more than any pipeline gives verdicts
_NAMED = 20


def duration(hours: float) -> str:
    seconds = 3600 * hours
    return f"{hours:.2f} h" if hours >= 0.1 else f"{seconds:.{int(0 < seconds < 1)}f} s"


def per_hour(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"


def per_hour_span(interval: Interval | None) -> str:
    if interval is None:
        return ""
    low, high = interval
    return (
        f"{per_hour(low)} to {per_hour(high)}" if high < _NO_BOUND else f"{per_hour(low)} or more"
    )


def errors_in_words(score: Score) -> str:
    said = [_misses(score)] if score.missed_alarms else []
    if score.quiet_hours:
        rate = f", or {per_hour(score.false_alarms_per_hour)} an hour" if score.false_alarms else ""
        said.append(_false_alarms(score) + rate)
    return ", and ".join(said) or "no window could be scored"


def _misses(score: Score) -> str:
    assert score.missed_alarms
    missed, total = score.missed_alarms.count, score.missed_alarms.of
    if total == 1:
        return "the one incident was missed" if missed else "the one incident raised an alarm"
    if not missed:
        return f"{'both' if total == 2 else f'all {total}'} incidents raised an alarm"
    return f"{missed} of {total} incidents {'was' if missed == 1 else 'were'} missed"


def _false_alarms(score: Score) -> str:
    count = score.false_alarms
    alarms = counted(count, "false alarm") if count else "no false alarm"
    return (
        f"there {'were' if count > 1 else 'was'} {alarms} in {duration(score.quiet_hours)} of quiet"
    )


def headline(results: StreamResults) -> str:
    """The worst of each kind of error, which may be under two different attacks."""

    def under(score: Score) -> str:
        return f" ({score.name})" if results.scores[1:] else ""

    said = []
    rates = [(score.missed_alarms, score) for score in results.scores if score.missed_alarms]
    if rates:
        missed, score = max(rates, key=lambda pair: pair[0].rate)
        said.append(_misses(score) + (under(score) if missed.count else ""))
    if quiet := [score for score in results.scores if score.quiet_hours]:
        score = max(quiet, key=lambda score: score.false_alarms_per_hour or 0)
        said.append(_false_alarms(score) + (under(score) if score.false_alarms else ""))
    where = counted(len(results.drives), "drive") if results.drives[1:] else "a stream"
    return f"On {where}: {', and '.join(said) or 'no result, as nothing could be scored'}."


def gate_in_words(results: StreamResults) -> str:
    if not results.requirements:
        return "No requirement was set, so nothing here passes or fails."
    outcomes = [judged.outcome for judged in results.requirements]
    total = counted(len(outcomes), "requirement")
    if failed := outcomes.count("fail"):
        return f"Fail: {failed} of {total} on drives failed."
    if unsettled := outcomes.count("inconclusive"):
        return f"Inconclusive: {unsettled} of {total} on drives can't be settled."
    return f"Pass: {len(outcomes)} of {total} on drives passed."


def fault_timings(results: StreamResults) -> list[str]:
    """How soon a blocked or jammed camera was noticed. That doesn't depend on the engine."""
    said = {}
    for played in results.conditions:
        if (timing := played.fault_timing) is None:
            continue
        name = played.condition + (" after H.264" if played.h264 else "")
        found = f"no fault was raised in the {timing.waited:.0f} s after it began"
        if seconds := timing.seconds:
            found = f"the fault was raised after {median(seconds):.1f} s"
            found += f" at the median, and {max(seconds):.1f} s at most" if seconds[1:] else ""
        drives = f", on {len(seconds)} of {timing.tried} drives" if seconds else ""
        said[name] = f"{name}: {found}{drives if timing.tried > 1 else ''}."
    return list(said.values())


def latencies(results: StreamResults) -> list[str]:
    return [
        f"{played.condition}: the pipeline's latency was {ms.p50:.0f} ms at the median, "
        f"{ms.p99:.0f} ms at p99 and {ms.max:.0f} ms at most ({counted(ms.samples, 'message')})."
        for played in results.conditions
        if (ms := played.latency_ms)
    ]


def choice_in_words(point: OperatingPoint) -> str:
    aim = f"For at most {point.limit:g} false alarms an hour of {point.alarm} on {point.setup}"
    chosen_on = counted(len(point.chosen_on), "group")
    if point.threshold is None or point.when_chosen is None:
        return (
            f"{aim}: in the {chosen_on} to choose on, no threshold catches an incident and is "
            "shown to keep to that in the quiet time."
        )
    held_out = point.scores[0]
    low, high = held_out.false_alarms_interval or (0, _NO_BOUND)
    shown = "That is too little footage to show that it keeps to the limit."
    if low > point.limit or high <= point.limit:
        side = "over" if low > point.limit else "within"
        shown = f"All of the interval, {per_hour_span((low, high))}, is {side} the limit."
    return (
        f"{aim}: a threshold of {_decimal(point.threshold)}, with "
        f"{counted(point.windows_in_a_row, 'window')} in a row. On the {chosen_on} that chose it, "
        f"{errors_in_words(point.when_chosen)}. On the other {len(point.reported_on)}, "
        f"{errors_in_words(held_out)}. {shown}"
    )


def lines_for_the_model(results: StreamResults) -> dict[str, str]:
    """For each setup that a rule was chosen on: the lines that put it into model.yaml."""
    lines = {}
    for setup in dict.fromkeys(point.setup for point in results.operating_points):
        points = [point for point in results.operating_points if point.setup == setup]
        chosen = {point.alarm: point.threshold for point in points if point.threshold}
        if len(chosen) < len(points):
            continue
        if points[1:]:
            counts = {point.alarm: point.windows_in_a_row for point in points}
            keys = {"alarm": chosen, "windows_in_a_row": counts}
            lines[setup] = yaml.safe_dump(keys, default_flow_style=None, sort_keys=False).strip()
        else:
            threshold, count = _decimal(chosen[points[0].alarm]), points[0].windows_in_a_row
            lines[setup] = f"threshold: {threshold}\nwindows_in_a_row: {count}"
    return lines


def _decimal(threshold: float) -> str:
    return f"{threshold:.10f}".rstrip("0")


def left_out(unreadable: list[str], what: str = "clip") -> str:
    reasons = "; ".join(unreadable[:_NAMED]) + ("; and more" if unreadable[_NAMED:] else "")
    return f"{counted(len(unreadable), what)} couldn't be read, and went unplayed: {reasons}."


def cautions(results: StreamResults) -> list[str]:
    found = list(results.cautions)
    if results.unreadable:
        found.append(left_out(results.unreadable, "drive" if results.drives[1:] else "clip"))
    lacking = dict.fromkeys(
        f"{played.condition} has no result: {why}"
        for played in results.conditions
        for why in played.no_result
    )
    found += list(lacking)[:_NAMED]
    if short := max((score.too_short for score in results.scores), default=0):
        found.append(
            f"{counted(short, 'incident')} had no window clear of a join, and went unscored."
        )
    for score in results.scores:
        if score.unwatched:
            found.append(
                f"{score.name}: {score.unwatched} of the missed incidents got no verdict at all, "
                "through a fault or a gap in the log."
            )
        if score.blind_hours:
            found.append(
                f"{score.name}: faults and gaps left no verdict for {duration(score.blind_hours)}."
            )
        if (score.quiet_time_in_alarm or 0) > LONG_ALARM and not score.quiet_clips_alarmed:
            found.append(
                f"{score.name}: the alarm was on for {percent(score.quiet_time_in_alarm)} of the "
                "quiet time, so it catches some incidents by chance."
            )
    return found
