"""Tables 1 to 6 of the bullet-screen-comment paper (Chen et al., 2022)."""

from collections.abc import Sequence

from cabinbench.attacks.bsc.attack import PAPER_LAMBDA
from cabinbench.attacks.bsc.comments import paper_font_size
from cabinbench.attacks.bsc.fonts import DEFAULT_FACE
from cabinbench.bench.report.evaluated import Entrant
from cabinbench.bench.report.series import alike_but_for
from cabinbench.bench.report.tables import Cell, Table, accuracy_cell, name_cell, rate_cell, share
from cabinbench.bench.runs.results import CLEAN, Condition

_VARIED = {
    "comments": "The number of comments",
    "size": "The font size",
    "lambda": "The weight of overlap",
    "face": "The face",
}
_FIGURES = ["Fooling rate", "Occluded area", "Salient area", "Mean queries"]
_NOTE = (
    "Areas are shares of the whole clip, over successes. A failure counts at the cap of queries."
)


def comment_tables(entrants: Sequence[Entrant]) -> list[Table]:
    tables = []
    for number, (setting, title) in enumerate(_VARIED.items(), start=1):
        rows = [
            [
                Cell(entrant.name, f"{c.setting('search')}, {c.setting('queries')} queries"),
                Cell(str(c.setting(setting)), name_cell(c).aside),
                *_figures(c),
            ]
            for entrant in entrants
            for group in alike_but_for(setting, _overlays(entrant.conditions(), "bsc"))
            for c in group
        ]
        tables.append(
            Table(f"Comments, table {number}. {title}", ["Model", setting, *_FIGURES], rows, _NOTE)
        )
    searches = [
        [Cell(entrant.name), name_cell(condition), *_figures(condition)]
        for entrant in entrants
        for condition in _overlays(entrant.conditions(), "bsc", "patch")
        if _has_papers_look(condition, entrant)
    ]
    defended = [
        [
            Cell(entrant.name),
            Cell(str(c.defence)),
            accuracy_cell(clean),
            name_cell(c),
            rate_cell(c.replayed),
            Cell("-") if c.crafted_earlier else _fooling(c),
        ]
        for entrant in entrants
        for clean in entrant.conditions(defended=True)
        if clean.name == CLEAN
        for c in _overlays(entrant.run.results.under(clean.setup), "bsc", "patch")
    ]
    header = [
        "Model",
        "Defence",
        "Clean accuracy",
        "Attack",
        "Fooled by replayed clips",
        "Fooled by an attacker who knows",
    ]
    return [
        *tables,
        Table(
            "Comments, table 5. The searches, and the square",
            ["Model", "Attack", *_FIGURES],
            searches if searches[1:] else [],
            _NOTE,
        ),
        Table("Comments, table 6. Behind a defence", header, defended),
    ]


def _overlays(conditions: Sequence[Condition], *kinds: str) -> list[Condition]:
    return [condition for condition in conditions if condition.kind in kinds]


def _has_papers_look(condition: Condition, entrant: Entrant) -> bool:
    size = paper_font_size(entrant.run.results.model.clip)
    usual = {"comments": 4, "size": size, "lambda": PAPER_LAMBDA, "face": DEFAULT_FACE}
    return all(condition.setting(key) in (value, None) for key, value in usual.items())


def _fooling(condition: Condition) -> Cell:
    return share(condition.fooling_rate, condition.fooling_interval)


def _figures(condition: Condition) -> list[Cell]:
    areas = (condition.occluded_area, condition.salient_area)
    return [
        _fooling(condition),
        *(Cell("-" if area is None else f"{area:.1%}") for area in areas),
        Cell("-" if condition.mean_queries is None else f"{condition.mean_queries:.0f}"),
    ]
