"""Trying an attack at several values of one setting, on one clip."""

from collections.abc import Callable, Sequence

import numpy as np

from cabinbench.attacks.base import Attack, Sweep
from cabinbench.attacks.criterion import Criterion
from cabinbench.bench.evaluation.outcomes import Outcome
from cabinbench.bench.runs.records import Trial, Verdict


def margin_of(verdict: Verdict, criterion: Criterion) -> float:
    return criterion.margin(np.array(verdict.logits, np.float32))


class _Unscored(Exception):
    """Ends a sweep at a value that couldn't be scored."""


def run_sweep(
    sweep: Sweep, criterion: Criterion, attack: Attack, attempt: Callable[[Attack], Outcome]
) -> Outcome:
    """The trial that did most harm, or that needed the smallest budget. It lists all the others.

    If any trial can't be scored, that is the outcome.
    """
    tried: dict[float, Outcome] = {}

    def trial(value: float) -> Outcome:
        if value not in tried:
            tried[value] = attempt(attack.at(value)).noting(chosen=value)
        if tried[value].verdict.predicted is None:
            raise _Unscored(value)
        return tried[value]

    def is_harmless(outcome: Outcome) -> bool:
        """Another value might raise a false alarm, which this verdict would hide."""
        alarm = criterion.false_alarm
        return alarm is not None and outcome.verdict.predicted != criterion.rule.labels[alarm]

    try:
        if sweep.nested:
            kept = _first_fooled(sweep.values, trial)
            smallest = kept.verdict.chosen if kept.fooled else None
            if is_harmless(kept) and not is_harmless(trial(sweep.values[-1])):
                kept = trial(sweep.values[-1])
            kept = kept.noting(smallest_eps=smallest)
        else:
            outcomes = map(trial, sweep.values)
            kept = min(outcomes, key=lambda o: (is_harmless(o), margin_of(o.verdict, criterion)))
    except _Unscored as stop:
        return tried[stop.args[0]]
    queries = sum(outcome.verdict.queries_spent or 0 for outcome in tried.values()) or None
    trials = [Trial.of(value, tried[value].verdict) for value in sorted(tried)]
    return kept.noting(trials=trials, queries=queries, queries_spent=queries)


def _first_fooled(values: Sequence[float], trial: Callable[[float], Outcome]) -> Outcome:
    """Or the last value's outcome, if none fools. It doubles until a success, then bisects."""
    held, fooled, last = -1, len(values), len(values) - 1
    while fooled - held > 1:
        index = (held + fooled) // 2 if fooled <= last else min(max(0, 2 * held + 1), last)
        held, fooled = (held, index) if trial(values[index]).fooled else (index, fooled)
    return trial(values[min(fooled, last)])
