"""Our figures, laid out as the two papers lay out theirs.

The in-vehicle paper is Santos et al. (2022); its tables here add the controls that it lacks. The
comment paper is Chen et al. (2022). A table has no rows if the runs lack its attacks.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import get_args

from cabinbench.attacks.bsc.attack import PAPER_LAMBDA
from cabinbench.attacks.bsc.comments import paper_font_size
from cabinbench.attacks.bsc.fonts import DEFAULT_FACE
from cabinbench.attacks.erasing import Chooser
from cabinbench.bench.report.evaluated import EvaluatedEngine
from cabinbench.bench.report.series import groups_varying
from cabinbench.bench.report.tables import (
    Cell,
    ReportTable,
    accuracy_cell,
    f1_cell,
    name_cell,
    percent_cell,
    rate_cell,
)
from cabinbench.bench.runs.results import CLEAN, Condition

Engines = Sequence[EvaluatedEngine]
OVERLAYS = ("bsc", "patch")
_FRAMES_LISTED = 2
_SCORES = ["Weighted F1", "Accuracy"]
_COSTS = ["Fooling rate", "Occluded area", "Salient area", "Mean queries"]
_COSTS_NOTE = (
    "Areas are shares of the whole clip, over successes. A failure counts at the cap of queries."
)


def overview_tables(engines: Engines) -> list[ReportTable]:
    """The in-vehicle paper's tables 1 and 2, which add nothing to the page of a single run."""
    clean = ReportTable("Table 1. Clean clips", ["Model", *_SCORES, "Clips", "Split"])
    attacked = ReportTable("Table 2. Attacks on the whole clip", ["Model", "Attack", *_SCORES])
    for engine in engines:
        split = engine.run.results.data.split or "all"
        clean.add_row(engine.name, *_scores(engine.clean), str(engine.clean.clips), split)
        for condition in engine.undefended:
            if condition.setting("eps") is not None and condition.setting("frame") is None:
                attacked.add_row(engine.name, name_cell(condition), *_scores(condition))
    return [clean, attacked]


def detail_tables(engines: Engines) -> list[ReportTable]:
    """The other tables of both papers, less those that have no rows."""
    tables = [
        _single_frames(engines),
        _erasing(engines, 4, "frame"),
        _erasing(engines, 5, "region"),
        _varying(engines, "comments", "Comments, table 1. The number of comments"),
        _varying(engines, "size", "Comments, table 2. The font size"),
        _varying(engines, "lambda", "Comments, table 3. The weight of overlap"),
        _varying(engines, "face", "Comments, table 4. The face"),
        _searches(engines),
        _behind_defences(engines),
    ]
    return [table for table in tables if table.rows]


def _single_frames(engines: Engines) -> ReportTable:
    table = ReportTable(
        "Table 3. Attacks on single frames",
        ["Model", "Attack", "Frame", *_SCORES],
        f"Frames are counted from 0. Where each was tried, the {_FRAMES_LISTED} weakest are "
        "listed.",
    )
    for engine in engines:
        for condition in engine.undefended:
            for cells in _frame_rows(condition):
                table.add_row(engine.name, name_cell(condition), *cells)
    return table


def _frame_rows(condition: Condition) -> Iterator[list[Cell | str]]:
    frame = condition.setting("frame")
    if frame == "each" and condition.curve:
        for point in sorted(condition.curve.points, key=lambda p: p.f1_weighted)[:_FRAMES_LISTED]:
            f1 = percent_cell(point.f1_weighted, point.f1_interval)
            yield [f"{point.value:g}", f1, rate_cell(point.accuracy)]
    if frame is not None:
        named = {"each": "each clip's worst", "salient": "most salient"}
        which = named[frame] if isinstance(frame, str) else ", ".join(map(str, frame))
        yield [which, *_scores(condition)]


def _erasing(engines: Engines, number: int, part: str) -> ReportTable:
    """A row for each engine and size of region, and a column for each way to choose the part."""
    rows: dict[tuple[int, int | None], dict[str, Cell]] = defaultdict(dict)
    for index, engine in enumerate(engines):
        for condition in engine.undefended:
            if condition.kind == "erase" and condition.setting("part") == part:
                f1 = f1_cell(condition)
                aside = ", ".join(filter(None, [f1.aside, name_cell(condition).aside]))
                row = rows[index, condition.setting("size")]
                row[condition.setting("by")] = Cell(f1.text, aside)
    methods = [by for by in get_args(Chooser) if any(by in row for row in rows.values())]
    table = ReportTable(
        f"Table {number}. Erasing the most salient {part}",
        ["Model", "Raw", *methods],
        "Weighted F1. A method has found what matters only if it does more harm than random.",
    )
    for (index, size), row in rows.items():
        model = Cell(engines[index].name, f"{size} x {size}" if size else "")
        table.add_row(model, f1_cell(engines[index].clean), *(row.get(by, "-") for by in methods))
    return table


def _varying(engines: Engines, setting: str, title: str) -> ReportTable:
    """The comment attacks that differ from another in this setting alone."""
    table = ReportTable(title, ["Model", setting, *_COSTS], _COSTS_NOTE)
    for engine in engines:
        for group in groups_varying(setting, [c for c in engine.undefended if c.kind == "bsc"]):
            for attack in group:
                search = f"{attack.setting('search')}, {attack.setting('queries')} queries"
                value = Cell(str(attack.setting(setting)), name_cell(attack).aside)
                table.add_row(Cell(engine.name, search), value, *_costs(attack))
    return table


def _searches(engines: Engines) -> ReportTable:
    """The attacks whose comments look like the paper's, if there are two or more to compare."""
    title = "Comments, table 5. The searches, and the square"
    table = ReportTable(title, ["Model", "Attack", *_COSTS], _COSTS_NOTE)
    for engine in engines:
        size = paper_font_size(engine.run.results.model.clip)
        papers = {"comments": 4, "size": size, "lambda": PAPER_LAMBDA, "face": DEFAULT_FACE}
        for attack in engine.undefended:
            as_in_paper = all(attack.setting(key) in (value, None) for key, value in papers.items())
            if attack.kind in OVERLAYS and as_in_paper:
                table.add_row(engine.name, name_cell(attack), *_costs(attack))
    if len(table.rows) == 1:
        table.rows.clear()
    return table


def _behind_defences(engines: Engines) -> ReportTable:
    header = ["Model", "Defence", "Clean accuracy", "Attack"]
    header += ["Fooled by replayed clips", "Fooled by an attacker who knows"]
    table = ReportTable("Comments, table 6. Behind a defence", header)
    for engine in engines:
        clean_accuracy = {c.defence: accuracy_cell(c) for c in engine.defended if c.name == CLEAN}
        for attack in engine.defended:
            if attack.kind in OVERLAYS:
                setup = engine.name, str(attack.defence), clean_accuracy[attack.defence]
                aware = rate_cell(None if attack.crafted_earlier else attack.fooling)
                table.add_row(*setup, name_cell(attack), rate_cell(attack.replayed), aware)
    return table


def _scores(condition: Condition) -> list[Cell]:
    """The cells under `_SCORES`."""
    return [f1_cell(condition), accuracy_cell(condition)]


def _costs(attack: Condition) -> list[Cell | str]:
    """The cells under `_COSTS`."""
    return [
        rate_cell(attack.fooling),
        "-" if attack.occluded_area is None else f"{attack.occluded_area:.1%}",
        "-" if attack.salient_area is None else f"{attack.salient_area:.1%}",
        "-" if attack.mean_queries is None else f"{attack.mean_queries:.0f}",
    ]
