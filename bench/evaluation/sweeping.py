"""Trying an attack at several values of one setting, on one clip."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cabinbench.attacks.base import Proposal, Sweep
from cabinbench.attacks.criterion import Criterion
from cabinbench.bench.runs.results import ClipRecord, Trial
from cabinbench.core.protocols import Clip


@dataclass
class Outcome:
    record: ClipRecord
    judged: Proposal | None = None
    """What the engine saw, where that was an attack's."""
    original: Clip | None = None
    """The clean frames."""
    windows: Sequence["Outcome"] = ()
    """For a long video. The other fields are then those of the window that decided it."""

    @property
    def fooled(self) -> bool:
        return self.record.status == "fooled"


def margin_of(record: ClipRecord, goal: Criterion) -> float:
    return goal.margin(np.array(record.logits, np.float32))


class _Unscored(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


def swept(sweep: Sweep, goal: Criterion, attempt: Callable[[float], Outcome]) -> Outcome:
    """The trial that did most harm, or with the smallest budget, listing all the others.

    If any trial can't be scored, that is the outcome.
    """
    tried: dict[float, Outcome] = {}

    def trial(value: float) -> Outcome:
        if value not in tried:
            tried[value] = attempt(value)
            tried[value].record.chosen = value
        if tried[value].record.predicted is None:
            raise _Unscored(tried[value])
        return tried[value]

    def is_harmless(outcome: Outcome) -> bool:
        """Another value might raise a false alarm, which this verdict would hide."""
        alarm = goal.false_alarm
        return alarm is not None and outcome.record.predicted != goal.rule.labels[alarm]

    try:
        if sweep.nested:
            kept = _first_fooled(sweep.values, trial)
            smallest = kept.record.chosen if kept.fooled else None
            if is_harmless(kept) and not is_harmless(trial(sweep.values[-1])):
                kept = trial(sweep.values[-1])
            kept.record.smallest_eps = smallest
        else:
            kept = min(
                map(trial, sweep.values), key=lambda o: (is_harmless(o), margin_of(o.record, goal))
            )
    except _Unscored as stop:
        return stop.outcome
    records = {value: tried[value].record for value in sorted(tried)}
    kept.record.trials = [
        Trial(value=v, status=r.status, predicted=str(r.predicted)) for v, r in records.items()
    ]
    kept.record.queries = kept.record.queries_spent = (
        sum(r.queries_spent or 0 for r in records.values()) or None
    )
    return kept


def _first_fooled(values: Sequence[float], trial: Callable[[float], Outcome]) -> Outcome:
    """Or the last, if none is. It doubles until a success, and then halves the gap."""
    held, fooled, last = -1, len(values), len(values) - 1
    while fooled - held > 1:
        index = (held + fooled) // 2 if fooled <= last else min(max(0, 2 * held + 1), last)
        held, fooled = (held, index) if trial(values[index]).fooled else (index, fooled)
    return trial(values[min(fooled, last)])
