"""The engines of finished runs, as the report's tables and charts read them."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from cabinbench.bench.runs.folder import FinishedRun
from cabinbench.bench.runs.results import Condition


class EvaluatedEngine(NamedTuple):
    """One engine of one run, with its figures."""

    name: str
    """What the report calls it."""
    run: FinishedRun
    engine: str
    """What the run calls it, such as `onnxruntime fp32`."""
    undefended: list[Condition]
    """Its conditions with no defence, starting with `clean`."""
    defended: list[Condition]
    alarm: str | None = None
    """Of a model with several, each alarm is an engine here, and `run` has that alarm alone."""

    @property
    def clean(self) -> Condition:
        return self.undefended[0]


def engines_of(runs: Sequence[tuple[str, FinishedRun]]) -> list[EvaluatedEngine]:
    """Every engine of these runs, each of which comes with the name of its folder.

    An engine is called by its model's name. The folder and the engine's own name are added only
    where they are needed to tell two apart.
    """
    runs_by_model = Counter(run.results.model.name for _, run in runs)
    evaluated = []
    views = ((folder, *view) for folder, run in runs for view in run.by_alarm().items())
    for folder, alarm, run in views:
        model, engines = run.results.model.name, run.results.engines
        if runs_by_model[model] > 1:
            model += f" ({folder})"
        for engine in engines:
            name = f"{model}, {engine.name}" if len(engines) > 1 else model
            name += f" for {alarm}" if alarm else ""
            own = [c for c in run.results.conditions if c.engine == engine.name]
            undefended, defended = [c for c in own if not c.defence], [c for c in own if c.defence]
            evaluated.append(EvaluatedEngine(name, run, engine.name, undefended, defended, alarm))
    return evaluated
