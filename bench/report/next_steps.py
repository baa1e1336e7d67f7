"""What to do next. Each step follows from the run's own figures, and has its command."""

import shlex
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from cabinbench.bench.report.overview import clips_made_wrong, harm_of, most_harmful
from cabinbench.bench.report.plain_words import Need, capitalised, need_of, one_call, plain_name
from cabinbench.bench.runs.results import Condition, Results
from cabinbench.core.text import counted, percent

MOST_STEPS = 3
_MANY_ERRORS = 0.1
_WORTH_MENDING = 0.05


class NextStep(NamedTuple):
    reason: str
    command: str


class _Commands:
    """Commands on the run's own model and clips. One that it didn't store has a usual name."""

    def __init__(self, results: Results) -> None:
        self.model = results.model_path or "model.yaml"
        self.description = self.model if self.model.endswith((".yaml", ".yml")) else "model.yaml"
        self.data = "clips.csv" if results.data.from_run else results.data.path
        self._split = ["--split", results.data.split] if results.data.split else []
        self._results = results

    def engine(self, name: str) -> list[str]:
        """The options that choose this engine, where the defaults wouldn't."""
        engine = next(engine for engine in self._results.engines if engine.name == name)
        usual = "tensorrt" if self._results.host.jetson else "onnxruntime"
        words = [] if engine.backend == usual else ["--backend", engine.backend]
        return words + ([] if engine.precision == "fp32" else ["--precision", engine.precision])

    def evaluate(self, engine: str, *words: str, out: str) -> str:
        chosen = self.engine(engine)
        if "int8" in chosen and self.model == self.description:
            chosen += ["--calibration", self.data]
        return command("evaluate", self.model, self.data, *self._split, *chosen, *words, out=out)


def command(*words: str, out: str) -> str:
    return shlex.join(["cabinbench", *words, "--out", out])


def next_steps(results: Results) -> list[NextStep]:
    """Whether to believe the figures comes first, then the errors that are easiest to cause."""
    commands = _Commands(results)
    kinds = (_doubts, _clean_errors, _precision, _broken, _untried, _speed)
    steps = (step for kind in kinds for step in kind(results, commands))
    return list(islice(steps, MOST_STEPS))


def _doubts(results: Results, commands: _Commands) -> Iterator[NextStep]:
    for check in results.fired_checks[:1]:
        if check.name == "preprocessing":
            yield NextStep(
                "The model does better when fed differently, so check its description first.",
                command("init", commands.description, "--data", commands.data, out="found.yaml"),
            )
        else:
            attacks = ("--attack", "apgd:restarts=3", "--attack", "square:queries=5000")
            yield NextStep(
                "A self-check found the attacks too weak to trust, so try stronger ones.",
                commands.evaluate(check.engine, *attacks, out="stronger-run"),
            )


def _clean_errors(results: Results, commands: _Commands) -> Iterator[NextStep]:
    first = [c for c in results.setups if (c.engine, c.defence) == (results.engines[0].name, None)]
    for clean in first:
        missed, false = clean.missed_alarms, clean.false_alarms
        if missed and false and max(missed.rate, false.rate) > _MANY_ERRORS:
            drives = ("--events", "incidents.csv", "--max-false-alarms", "1")
            incidents = f"{clean.alarm} incidents" if clean.alarm else "incidents"
            yield NextStep(
                f"With no attack it misses {percent(missed.rate)} of {incidents} and alarms on "
                f"{percent(false.rate)} of quiet clips. Choose its threshold on whole drives.",
                command("round-trip", commands.model, *drives, out="drives-run"),
            )
            return


def _precision(results: Results, commands: _Commands) -> Iterator[NextStep]:
    for engine in results.engines:
        found = engine.against_source
        if engine.precision != "fp32" and found and found.same_verdict < found.clips:
            words = ("--precision", engine.precision, "--data", commands.data)
            yield NextStep(
                f"{engine.precision.upper()} changes the verdict on "
                f"{counted(found.clips - found.same_verdict, 'clip')}. Find the layers to blame.",
                command("layers", commands.description, *words, out="layers.json"),
            )
            return


def _broken(results: Results, commands: _Commands) -> Iterator[NextStep]:
    for need in Need:
        worst = most_harmful(a for a in results.attacks if need_of(a) is need)
        if worst and harm_of(worst) > _WORTH_MENDING and (step := _mend(worst, results, commands)):
            yield step


def _mend(attack: Condition, results: Results, commands: _Commands) -> NextStep | None:
    """Train against it where the model's code is at hand, or else try a defence."""
    clips = f"{clips_made_wrong(attack)} of {counted(attack.attacked or 0, 'clip')}"
    behind = f" behind {attack.defence}" if attack.defence else ""
    harm = f"{capitalised(plain_name(attack))} fooled it{behind} on {clips}."
    has_code = any(e.against_source or e.backend.startswith("torch") for e in results.engines)
    trained_on = attack.kind if attack.access == "cabin" or attack.kind == "bsc" else None
    trained_on = trained_on or ("pgd" if attack.access == "white-box" else None)
    if has_code and trained_on:
        words = ("--from", commands.description, "--adversarial", trained_on)
        return NextStep(
            f"{harm} Train against it, and see what that costs.",
            command("train", commands.data, *words, out=f"against-{trained_on}"),
        )
    if attack.access == "cabin":
        words = ("--events", "incidents.csv", "--attack", attack.kind)
        return NextStep(
            f"{harm} See on whole drives what is missed, and whether a fault is raised.",
            command("round-trip", commands.model, *words, out=f"{attack.kind}-run"),
        )
    defence = {"bsc": "text-removal", "patch": "lgs"}.get(attack.kind, "h264")
    if any(clean.defence for clean in results.setups if clean.engine == attack.engine):
        return None
    words = ("--attack", attack.name, "--defence", defence)
    return NextStep(
        f"{harm} See whether a defence in front of the model helps.",
        commands.evaluate(attack.engine, *words, out=f"{defence}-run"),
    )


def _untried(results: Results, commands: _Commands) -> Iterator[NextStep]:
    real = (a for a in results.attacks if clips_made_wrong(a) or results.can_show_strength(a))
    tried, engine = set(map(need_of, real)), results.engines[0].name
    if Need.NOTHING not in tried:
        yield NextStep(
            "The dark, glare and a covered lens need no skill, and haven't had a full try.",
            commands.evaluate(engine, "--suite", "cabin", out="cabin-run"),
        )
    if missing := {Need.ANSWERS, Need.WEIGHTS} - tried:
        known = "answers" if Need.ANSWERS in missing else "weights"
        spec = "bsc:queries=1000" if Need.ANSWERS in missing else "pgd"
        yield NextStep(
            f"No attacker who has the model's {known} has had a full try.",
            commands.evaluate(engine, "--attack", spec, out=f"{known}-run"),
        )


def _speed(results: Results, commands: _Commands) -> Iterator[NextStep]:
    engine = results.engines[0]
    took = f"{one_call(results.model)} takes {engine.latency_ms.p50:.1f} ms"
    where = "on a camera" if results.host.jetson else "on the Jetson"
    yield NextStep(
        f"{took} here. See whether it keeps within your budgets {where}.",
        command("bench", commands.model, out="bench.json"),
    )
