"""The charts of a run: which there are, and the lines on each. `plots` draws them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from cabinbench.attacks.base import DEFAULT_QUERIES
from cabinbench.bench.report.evaluated import EvaluatedEngine
from cabinbench.bench.report.plain_words import capitalised, full_name, plain_name
from cabinbench.bench.runs.results import Condition, Curve, Interval
from cabinbench.core.hashes import hash_json

# These defaults depend on whether clips are saved, so they don't make two attacks different.
_IGNORED_SETTINGS = ("stop", "margin", "confidence")


class Line(NamedTuple):
    """One line of a chart. `band` has the interval of each `y`, where those are known."""

    name: str
    x: Sequence[float]
    y: Sequence[float]
    band: Sequence[Interval] = ()
    marks: Sequence[tuple[float, float]] = ()
    """Points to ring, such as the shipped threshold's. The chart's note says what they are."""
    dashed: Sequence[float] = ()
    """A second `y` for each `x`, such as a fitted level."""


class Chart(NamedTuple):
    """What to draw. `note` goes below it, and `y_is_share` fixes the y axis at 0 to 100%."""

    title: str
    x_label: str
    y_label: str
    note: str = ""
    style: Literal["points", "line", "steps"] = "points"
    log_x: bool = False
    y_is_share: bool = True
    x_is_share: bool = False
    x_ticks: tuple[str, ...] = ()
    """Names for x = 0, 1, 2 and so on, in place of those numbers."""
    lines: Sequence[Line] = ()


_THRESHOLDS = Chart(
    "Recall against false alarms",
    "false alarms",
    "recall",
    "Over all thresholds; a ring marks the one that ships. Clips that were wrong when clean keep "
    "their clean score, so an attacked curve is the model's best case. Attacks that stop at the "
    "first success are left out.",
    style="line",
    x_is_share=True,
)
_LINF = Chart("Accuracy against eps", "eps, grey levels", "accuracy", "L-infinity budgets.")
_L2 = Chart("Accuracy against length", "eps, grey levels", "accuracy", "L2 budgets.", log_x=True)
_FRAMES = Chart(
    "Weakness by frame",
    "frame",
    "fooling rate",
    "One frame is attacked at a time. The dashed line is the table's figure, which takes each "
    "clip's weakest frame.",
)
_QUERIES = Chart(
    "Fooling rate against queries",
    "queries",
    "fooling rate",
    "Up to each clip's first success.",
    style="steps",
    log_x=True,
)
_CABIN = Chart(
    "Cabin conditions",
    "strength",
    "accuracy",
    "A ring is the table's figure, which takes each clip at its worst strength.",
    x_ticks=("clean", "1", "2", "3", "4", "5", "worst"),
)


def charts_of(engines: Sequence[EvaluatedEngine]) -> list[Chart]:
    """The charts that these engines' conditions give at least one line to."""
    lines: dict[Chart, list[Line]] = {
        chart: [] for chart in (_THRESHOLDS, _LINF, _L2, _FRAMES, _QUERIES, _CABIN)
    }
    for engine in engines:
        prefix = f"{engine.name}: " if len(engines) > 1 else ""
        for chart, line in _lines_of(engine):
            lines[chart].append(line._replace(name=prefix + line.name))
    return [chart._replace(lines=own) for chart, own in lines.items() if own]


def groups_varying(setting: str, conditions: Iterable[Condition]) -> list[list[Condition]]:
    """Groups of two or more conditions that differ in this setting alone, each sorted by it."""
    groups = defaultdict(list)
    for condition in conditions:
        settings = condition.settings or {}
        if setting in settings and condition.accuracy is not None and not condition.curve:
            rest = {k: v for k, v in settings.items() if k not in (setting, *_IGNORED_SETTINGS)}
            groups[hash_json([condition.kind, rest])].append(condition)
    ordered = (sorted(group, key=lambda c: c.setting(setting)) for group in groups.values())
    return [group for group in ordered if group[0].setting(setting) != group[-1].setting(setting)]


def _lines_of(engine: EvaluatedEngine) -> Iterator[tuple[Chart, Line]]:
    """Each of the engine's lines, with the chart that it goes on."""
    for condition in engine.undefended:
        found = condition.thresholds
        if found and condition.access not in ("saliency", "cabin"):
            name = f"{_name(condition)}, area {found.area:.2f}"
            missed, false = condition.missed_alarms, condition.false_alarms
            shipped = [(false.rate, 1 - missed.rate)] if missed and false else []
            curve = [0, *found.false_alarms], [0, *found.recall]
            yield _THRESHOLDS, Line(name, *curve, marks=shipped)
        if condition.curve:
            yield from _sweep_line(condition, condition.curve, engine.clean)
    for group in groups_varying("eps", engine.undefended):
        budgets = [attack.setting("eps") for attack in group]
        accuracies = [attack.accuracy or 0 for attack in group]
        band = [attack.accuracy_interval or (0, 1) for attack in group]
        name = f"{capitalised(plain_name(group[0]))} ({group[0].name} to {budgets[-1]:g})"
        yield _eps_chart(group[0]), Line(name, budgets, accuracies, band)
    for attack in engine.undefended + engine.defended:
        if attack.mean_queries and attack.attacked and not attack.curve:
            records = engine.run.records_of(attack)
            needed = sorted(r.queries or 1 for r in records if r.status == "fooled")
            queries = sorted({1, *needed, attack.setting("queries") or DEFAULT_QUERIES})
            fooled = np.searchsorted(needed, queries, side="right") / attack.attacked
            name = _name(attack) + (f" behind {attack.defence}" if attack.defence else "")
            yield _QUERIES, Line(name, queries, fooled.tolist())


def _sweep_line(attack: Condition, curve: Curve, clean: Condition) -> Iterator[tuple[Chart, Line]]:
    """The line of an attack that tried several values of one setting, if it has any points."""
    values = [point.value for point in curve.points]
    measured = [p.fooling if curve.setting == "frame" else p.accuracy for p in curve.points]
    rates = [rate.rate for rate in measured if rate]
    line = Line(_name(attack), values, rates, [rate.interval for rate in measured if rate])
    if curve.setting == "strength":
        worst = [(len(_CABIN.x_ticks) - 1, attack.accuracy or 0)]
        yield _CABIN, Line(line.name, [0, *values], [clean.accuracy or 0, *rates], marks=worst)
    elif curve.setting == "eps":
        yield _eps_chart(attack), line
    elif curve.setting == "frame" and rates:
        yield _FRAMES, line._replace(dashed=[attack.fooling_rate or 0] * len(rates))


def _name(condition: Condition) -> str:
    return capitalised(full_name(condition))


def _eps_chart(attack: Condition) -> Chart:
    return _L2 if attack.setting("norm") == "l2" else _LINF
