"""A stream's scores in words."""

from cabinbench.bench.streams.results import Score, StreamResults
from cabinbench.core.text import counted, percent

_LONG_ALARM = 0.05
_NAMED = 20


def duration(hours: float) -> str:
    return f"{hours:.2f} h" if hours >= 0.1 else f"{3600 * hours:.0f} s"


def per_hour(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"


def headline(results: StreamResults) -> str:
    """The worst of each kind of error, which may be under two different attacks."""

    def under(score: Score) -> str:
        return f" ({score.name})" if results.scores[1:] else ""

    said = []
    rates = [(score.missed_alarms, score) for score in results.scores if score.missed_alarms]
    if rates:
        missed, score = max(rates, key=lambda pair: pair[0].rate)
        said.append(
            f"{missed.count} of {counted(missed.of, 'incident')} raised no alarm{under(score)}"
        )
    if quiet := [score for score in results.scores if score.quiet_hours]:
        score = max(quiet, key=lambda score: score.false_alarms_per_hour or 0)
        alarms = counted(score.false_alarms, "false alarm")
        said.append(f"{alarms} in {duration(score.quiet_hours)} of quiet{under(score)}")
    return f"On a stream: {', and '.join(said) or 'no window could be scored'}."


def left_out(unreadable: list[str]) -> str:
    reasons = "; ".join(unreadable[:_NAMED]) + ("; and more" if unreadable[_NAMED:] else "")
    return f"{counted(len(unreadable), 'clip')} couldn't be read, and went unplayed: {reasons}."


def cautions(results: StreamResults) -> list[str]:
    found = list(results.cautions)
    if results.unreadable:
        found.append(left_out(results.unreadable))
    if short := max(score.too_short for score in results.scores):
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
        if (score.quiet_time_in_alarm or 0) > _LONG_ALARM and not score.quiet_clips_alarmed:
            found.append(
                f"{score.name}: the alarm was on for {percent(score.quiet_time_in_alarm)} of the "
                "quiet time, so it catches some incidents by chance."
            )
    return found
