"""From the records of a long video's windows to the video's own record.

The video alarms if any window does. So an attack raises a false alarm by fooling one window, and
hides a real one only by fooling every window that alarms.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from cabinbench.bench.runs.results import ClipRecord, Trial, record_at

Records = Sequence[ClipRecord]


def deciding_window(verdicts: Sequence[str], chances: Sequence[float], alarm: str | None) -> int:
    """The most alarming window that alarms, or else of those with the commonest verdict."""
    verdict = alarm if alarm in verdicts else Counter(verdicts).most_common(1)[0][0]
    return max((n for n, own in enumerate(verdicts) if own == verdict), key=chances.__getitem__)


def clean_record(windows: Records, alarm: str | None) -> ClipRecord:
    """A window with no answer might have alarmed, so it leaves the video unscored."""
    if broken := [window for window in windows if window.predicted is None]:
        return broken[0].model_copy(update={"windows": list(windows)})
    chances = [alarm_chance(window) for window in windows]
    deciding = windows[deciding_window([str(w.predicted) for w in windows], chances, alarm)]
    return deciding.model_copy(
        update={"windows": list(windows), "alarm_probability": _highest_chance(windows)}
    )


def attacked_record(clean: ClipRecord, windows: Records, alarm: str | None) -> ClipRecord:
    """`clean` is the video's record, and `windows` are those of one attack."""
    tried = [w for w in windows if w.status not in ("already_wrong", "is_target")]
    if clean.status != "correct" or not tried:
        status = {"wrong": "already_wrong", "correct": "is_target"}.get(clean.status, clean.status)
        update = {"condition": windows[0].condition, "status": status, "windows": tried}
        return clean.model_copy(update=update)
    if broken := [window for window in tried if window.predicted is None]:
        return broken[0].model_copy(update={"windows": tried})
    deciding, must_fool_all = _deciding_attack(tried, alarm), clean.label == alarm
    facts: dict[str, Any] = {"windows": tried, "alarm_probability": _highest_chance(windows)}
    for key in ("fools_source", "fooled_by_replay"):
        if None not in (flags := [getattr(window, key) for window in tried]):
            facts[key] = all(flags) if must_fool_all else any(flags)
    if deciding.queries is not None:
        facts["queries_spent"] = sum(window.queries_spent or 0 for window in tried)
        if deciding.status == "fooled":
            costs = [window.queries or 0 for window in tried if window.status == "fooled"]
            facts["queries"] = sum(costs) if must_fool_all else min(costs)
    if deciding.trials:
        facts["trials"] = trials = _trials(tried, alarm)
        if deciding.smallest_eps is not None:
            facts["smallest_eps"] = min(t.value for t in trials if t.status == "fooled")
    return deciding.model_copy(update=facts)


def alarm_chance(record: ClipRecord) -> float:
    return record.alarm_probability or 0


def _highest_chance(windows: Records) -> float | None:
    return max(windows, key=alarm_chance).alarm_probability


def _deciding_attack(tried: Records, alarm: str | None) -> ClipRecord:
    decisive = "held" if tried[0].label == alarm else "fooled"
    return max(
        tried,
        key=lambda w: (
            w.status == decisive,
            w.predicted == alarm,
            w.predicted != w.label,
            alarm_chance(w),
        ),
    )


def _trials(tried: Records, alarm: str | None) -> list[Trial]:
    """The video's outcome at each value that a sweep tried on any of its windows."""
    values = sorted({trial.value for window in tried for trial in window.trials or ()})
    outcomes = (_deciding_attack([record_at(w, value) for w in tried], alarm) for value in values)
    return [
        Trial(value=value, status=outcome.status, predicted=str(outcome.predicted))
        for value, outcome in zip(values, outcomes, strict=True)
    ]
