"""The curves that a run's figures make."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cabinbench.bench.report.evaluated import Entrant
from cabinbench.bench.runs.results import Condition, Interval
from cabinbench.core.hashes import hash_json

_UNSWEPT = ("stop", "margin", "confidence")  # these follow from whether clips are kept


@dataclass(frozen=True)
class Line:
    name: str
    x: Sequence[float]
    y: Sequence[float]
    band: Sequence[Interval] = ()


@dataclass(frozen=True)
class Chart:
    title: str
    note: str
    x_label: str
    y_label: str
    lines: list[Line]
    shape: str = "points"
    """Or `line`, or `steps`."""
    log_x: bool = False
    of_shares: bool = True


def charts_of(entrants: Sequence[Entrant]) -> list[Chart]:
    def lines(of: Callable[[Entrant], Iterable[Line]]) -> list[Line]:
        return [
            Line(
                f"{entrant.name}: {line.name}" if entrants[1:] else line.name,
                line.x,
                line.y,
                line.band,
            )
            for entrant in entrants
            for line in of(entrant)
        ]

    at_best = (
        "Clips that were wrong when clean keep their clean score, so an attacked curve is the "
        "model's best case."
    )
    charts = [
        Chart(
            "Recall against false alarms",
            f"Over all thresholds. {at_best} Attacks that stop at the first success are left out.",
            "false alarms",
            "recall",
            lines(_over_thresholds),
            "line",
        ),
        Chart(
            "Accuracy against eps",
            "L-infinity budgets.",
            "eps, grey levels",
            "accuracy",
            lines(lambda e: _over_eps(e, "linf")),
        ),
        Chart(
            "Accuracy against length",
            "L2 budgets.",
            "eps, grey levels",
            "accuracy",
            lines(lambda e: _over_eps(e, "l2")),
            log_x=True,
        ),
        Chart(
            "Weakness by frame",
            "One frame is attacked at a time.",
            "frame",
            "fooling rate",
            lines(_over_frames),
        ),
        Chart(
            "Fooling rate against queries",
            "Up to each clip's first success.",
            "queries",
            "fooling rate",
            lines(_over_queries),
            "steps",
            log_x=True,
        ),
        Chart(
            "Cabin conditions",
            "Strength 0 is clean.",
            "strength",
            "accuracy",
            lines(_over_strengths),
        ),
    ]
    return [chart for chart in charts if chart.lines]


def alike_but_for(setting: str, conditions: Iterable[Condition]) -> list[list[Condition]]:
    """Groups of two or more that differ in this setting alone, each in its order."""
    groups = defaultdict(list)
    for condition in conditions:
        settings = condition.settings or {}
        if setting in settings and condition.accuracy is not None and not condition.curve:
            rest = {
                key: value for key, value in settings.items() if key not in (setting, *_UNSWEPT)
            }
            groups[hash_json([condition.kind, rest])].append(condition)
    ordered = (sorted(group, key=lambda c: c.setting(setting)) for group in groups.values())
    return [group for group in ordered if group[0].setting(setting) != group[-1].setting(setting)]


def _over_thresholds(entrant: Entrant) -> Iterator[Line]:
    for condition in entrant.conditions():
        if (found := condition.thresholds) and condition.access not in ("saliency", "cabin"):
            name = f"{condition.name} (area {found.area:.2f})"
            yield Line(name, [0, *found.false_alarms], [0, *found.recall])


def _swept(entrant: Entrant, setting: str) -> list[Condition]:
    return [c for c in entrant.conditions() if c.curve and c.curve.setting == setting]


def _accuracy_line(condition: Condition) -> Line:
    points = condition.curve.points if condition.curve else []
    rates = [point.accuracy for point in points]
    return Line(
        condition.name,
        [p.value for p in points],
        [r.rate for r in rates],
        [r.interval for r in rates],
    )


def _over_eps(entrant: Entrant, norm: str) -> Iterator[Line]:
    yield from (_accuracy_line(c) for c in _swept(entrant, "eps") if c.setting("norm") == norm)
    for group in alike_but_for("eps", entrant.conditions()):
        if (group[0].setting("norm") or "linf") == norm:
            yield Line(
                f"{group[0].name} to {group[-1].setting('eps'):g}",
                [condition.setting("eps") for condition in group],
                [condition.accuracy or 0 for condition in group],
                [condition.accuracy_interval or (0, 1) for condition in group],
            )


def _over_frames(entrant: Entrant) -> Iterator[Line]:
    for condition in _swept(entrant, "frame"):
        points = condition.curve.points if condition.curve else []
        if rates := [point.fooling for point in points if point.fooling]:
            yield Line(
                condition.name,
                [p.value for p in points],
                [r.rate for r in rates],
                [r.interval for r in rates],
            )


def _over_strengths(entrant: Entrant) -> Iterator[Line]:
    for line in map(_accuracy_line, _swept(entrant, "strength")):
        yield Line(line.name, [0, *line.x], [entrant.clean.accuracy or 0, *line.y])


def _over_queries(entrant: Entrant) -> Iterator[Line]:
    for condition in (*entrant.conditions(), *entrant.conditions(defended=True)):
        if condition.mean_queries and condition.attacked and not condition.curve:
            needed = [r.queries or 1 for r in entrant.records(condition) if r.status == "fooled"]
            queries = sorted({1, *needed, condition.setting("queries")})
            fooled = np.searchsorted(sorted(needed), queries, side="right") / condition.attacked
            name = (
                f"{condition.name} behind {condition.defence}"
                if condition.defence
                else condition.name
            )
            yield Line(name, queries, fooled.tolist())
