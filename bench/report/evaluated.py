"""A finished evaluation, as a report reads it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from cabinbench.bench.runs.folder import FinishedRun
from cabinbench.bench.runs.results import CLEAN, ClipRecord, Condition


@dataclass(frozen=True)
class Entrant:
    """One row of a comparison: a run's engine."""

    name: str
    run: FinishedRun
    engine: str

    def conditions(self, *, defended: bool = False) -> list[Condition]:
        own = (c for c in self.run.results.conditions if c.engine == self.engine)
        return [condition for condition in own if (condition.defence is not None) == defended]

    @property
    def clean(self) -> Condition:
        return next(condition for condition in self.conditions() if condition.name == CLEAN)

    def records(self, condition: Condition) -> list[ClipRecord]:
        return self.run.records_of(condition)


def entrants_of(runs: Sequence[tuple[str, FinishedRun]]) -> list[Entrant]:
    """Each is named by its model, and by its engine or its folder only where that is needed."""
    shared = Counter(run.results.model.name for _, run in runs)
    entrants = []
    for folder, run in runs:
        name, engines = run.results.model.name, run.results.engines
        name += f" ({folder})" if shared[name] > 1 else ""
        entrants += [
            Entrant(f"{name}, {e.name}" if engines[1:] else name, run, e.name) for e in engines
        ]
    return entrants
