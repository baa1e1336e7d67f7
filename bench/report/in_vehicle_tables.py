"""Tables 1 to 5 of the in-vehicle paper (Santos et al., 2022), with the controls that it lacks."""

from collections.abc import Iterator, Sequence
from typing import get_args

from cabinbench.attacks.erasing import Chooser
from cabinbench.bench.report.evaluated import Entrant
from cabinbench.bench.report.tables import (
    Cell,
    Table,
    accuracy_cell,
    f1_cell,
    name_cell,
    rate_cell,
    share,
)
from cabinbench.bench.runs.results import Condition

_FRAMES_LISTED = 2


def overview_tables(entrants: Sequence[Entrant]) -> list[Table]:
    clean = [
        [
            Cell(e.name),
            f1_cell(e.clean),
            accuracy_cell(e.clean),
            Cell(str(e.clean.clips)),
            Cell(e.run.results.data.split or "all"),
        ]
        for e in entrants
    ]
    whole = [
        [Cell(entrant.name), name_cell(c), f1_cell(c), accuracy_cell(c)]
        for entrant in entrants
        for c in entrant.conditions()
        if c.setting("eps") is not None and c.setting("frame") is None
    ]
    return [
        Table(
            "Table 1. Clean clips", ["Model", "Weighted F1", "Accuracy", "Clips", "Split"], clean
        ),
        Table(
            "Table 2. Attacks on the whole clip",
            ["Model", "Attack", "Weighted F1", "Accuracy"],
            whole,
        ),
    ]


def detail_tables(entrants: Sequence[Entrant]) -> list[Table]:
    by_frame = [
        [Cell(entrant.name), name_cell(condition), *cells]
        for entrant in entrants
        for condition in entrant.conditions()
        for cells in _frame_rows(condition)
    ]
    header = ["Model", "Attack", "Frame", "Weighted F1", "Accuracy"]
    note = (
        f"Frames are counted from 0. Where each was tried, the {_FRAMES_LISTED} weakest are listed."
    )
    return [
        Table("Table 3. Attacks on single frames", header, by_frame, note),
        _erasing("Table 4. Erasing the most salient frame", "frame", entrants),
        _erasing("Table 5. Erasing the most salient region", "region", entrants),
    ]


def _frame_rows(condition: Condition) -> Iterator[list[Cell]]:
    frame = condition.setting("frame")
    if frame == "each" and condition.curve:
        for point in sorted(condition.curve.points, key=lambda p: p.f1_weighted)[:_FRAMES_LISTED]:
            yield [
                Cell(f"{point.value:g}"),
                share(point.f1_weighted, point.f1_interval),
                rate_cell(point.accuracy),
            ]
    if frame is not None:
        named = {"each": "each clip's worst", "salient": "most salient"}
        which = named[frame] if isinstance(frame, str) else ", ".join(map(str, frame))
        yield [Cell(which), f1_cell(condition), accuracy_cell(condition)]


def _with_unscored(condition: Condition | None) -> Cell:
    cell, unscored = f1_cell(condition), name_cell(condition).aside if condition else ""
    return Cell(cell.text, ", ".join(filter(None, [cell.aside, unscored])))


def _erasing(title: str, part: str, entrants: Sequence[Entrant]) -> Table:
    found: dict[tuple[int, int | None], dict[str, Condition]] = {}
    for index, entrant in enumerate(entrants):
        for condition in entrant.conditions():
            if condition.kind == "erase" and condition.setting("part") == part:
                found.setdefault((index, condition.setting("size")), {})[
                    condition.setting("by")
                ] = condition
    methods = [by for by in get_args(Chooser) if any(by in row for row in found.values())]
    rows = [
        [
            Cell(entrants[index].name, f"{size} x {size}" if size else ""),
            f1_cell(entrants[index].clean),
        ]
        + [_with_unscored(row.get(by)) for by in methods]
        for (index, size), row in found.items()
    ]
    note = "Weighted F1. A method has found what matters only if it does more harm than random."
    return Table(title, ["Model", "Raw", *methods], rows, note)
