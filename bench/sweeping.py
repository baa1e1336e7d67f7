"""Trying an attack at several values of one setting, on one clip."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cabinbench.attacks.base import Proposal, Sweep
from cabinbench.attacks.goal import Goal
from cabinbench.bench.results import ClipRecord, Trial


@dataclass(frozen=True)
class Outcome:
    record: ClipRecord
    judged: Proposal | None = None
    """What the engine saw, where that was an attack's."""

    @property
    def fooled(self) -> bool:
        return self.record.status == "fooled"


def margin_of(record: ClipRecord, goal: Goal) -> float:
    return goal.margin(np.array(record.logits, np.float32))


def swept(sweep: Sweep, goal: Goal, attempt: Callable[[float], Outcome]) -> Outcome:
    """The trial that did most harm, or with the smallest budget, listing all the others.

    If any trial can't be scored, that is the outcome.
    """
    trials: list[Trial] = []
    kept: Outcome | None = None
    spent, held, fooled = 0, -1, len(sweep.values)  # indices of the last and the first known
    while fooled - held > 1:
        index = _next_index(held, fooled, len(sweep.values)) if sweep.nested else held + 1
        outcome = attempt(sweep.values[index])
        record = outcome.record
        if record.predicted is None:
            return outcome
        record.chosen = sweep.values[index]
        trials.append(Trial(value=record.chosen, status=record.status, predicted=record.predicted))
        spent += record.queries_spent or 0
        if sweep.nested:
            held, fooled = (held, index) if outcome.fooled else (index, fooled)
            kept = outcome if outcome.fooled or not (kept and kept.fooled) else kept
        else:
            held = index
            kept = min(kept or outcome, outcome, key=lambda o: margin_of(o.record, goal))
    assert kept is not None
    kept.record.trials = sorted(trials, key=lambda trial: trial.value)
    kept.record.queries_spent = spent or None
    kept.record.smallest_eps = kept.record.chosen if sweep.nested and kept.fooled else None
    return kept


def _next_index(held: int, fooled: int, count: int) -> int:
    """Doubling until the first success, and then halving the gap."""
    return (held + fooled) // 2 if fooled < count else min(max(0, 2 * held + 1), count - 1)


def record_at(record: ClipRecord, value: float) -> ClipRecord:
    """A value that wasn't tried has the outcome of the next lower one that was."""
    if not record.trials:
        return record
    trial = [trial for trial in record.trials if trial.value <= value][-1]
    return record.model_copy(update={"status": trial.status, "predicted": trial.predicted})
