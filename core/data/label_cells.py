"""Clips with none or several labels, as clip lists write them."""

import re
from collections.abc import Sequence

from cabinbench.core.data.tables import Table
from cabinbench.core.errors import InputError, suggest
from cabinbench.core.model.decision import NO_LABEL
from cabinbench.core.model.description import find_label
from cabinbench.core.text import folded, letters_of

_SEPARATOR = re.compile(r"[;,|+\n]")
_LOOSER_SEPARATOR = re.compile(r"\s*[/&]\s*|\s+and\s+|\s+")
_AROUND_A_NAME = " \t\r'\"[](){}\u2018\u2019\u201c\u201d"  # pandas writes ['fight', 'fall']
_SPELLINGS_OF_NONE = {"", NO_LABEL, "-"}
_MORE_LABELS = re.compile(r"(second|secondary|other|extra|additional|all)?(labels?|class(es)?)\d*")
_TICKS = {"1": True, "1.0": True, "1,0": True, "true": True, "yes": True, "y": True, "x": True}
_TICKS |= dict.fromkeys(("0", "0.0", "0,0", "false", "no", "n", ""), False)


def label_named(place: str, name: str, labels: tuple[str, ...]) -> str:
    """The model's own spelling of a label."""
    if (index := find_label(name, labels)) is None:
        raise InputError(f"{place}: the model has no label '{name}'; {suggest(name, labels)}")
    return labels[index]


def names_in_cell(cell: str, labels: tuple[str, ...] | None) -> list[str]:
    """The names in a cell such as `fight;fall`. An empty cell and `none` have none.

    One of the model's labels is never cut up, nor read as none.
    """

    def is_label(name: str) -> bool:
        return labels is not None and find_label(name, labels) is not None

    if is_label(cell):
        return [cell]
    names = []
    for part in _SEPARATOR.split(cell):
        name = part.strip() if is_label(part.strip()) else part.strip(_AROUND_A_NAME)
        words = [word.strip(_AROUND_A_NAME) for word in _LOOSER_SEPARATOR.split(name)]
        if name:
            names += words if not is_label(name) and all(map(is_label, words)) else [name]
    is_none = len(names) == 1 and folded(names[0]) in _SPELLINGS_OF_NONE and not is_label(names[0])
    return [] if is_none else names


def tick_columns(columns: Sequence[str], labels: tuple[str, ...]) -> dict[str, str]:
    """The label that each column of 0 and 1 is for. It is named `fight`, `is_fight` or the like."""
    found: dict[str, str] = {}
    for column in columns:
        for name in (column, re.sub(r"(?i)^(is|has|label)[ _:-]", "", column)):
            if (index := find_label(name, labels)) is not None:
                found.setdefault(column, labels[index])
    return found


def holds_only_ticks(table: Table, column: str) -> bool:
    return all(folded(cell) in _TICKS for cell in table.values(column))


def ticked_labels(table: Table, columns: dict[str, str]) -> list[tuple[str, ...]]:
    """Each row's labels, from the columns that `tick_columns` found."""
    first_for: dict[str, str] = {}
    for column, label in columns.items():
        table.check_once(column)
        if (first := first_for.setdefault(label, column)) != column:
            raise InputError(
                f"{table.file}: '{first}' and '{column}' are both for {label}; keep one"
            )
    for column in columns:
        # Beside zeros, an empty cell is one that nobody has labelled yet.
        has_zeros = any(_TICKS.get(folded(cell)) is False for cell in table.values(column))
        for place, cells in table.rows:
            if folded(cell := cells[column]) not in _TICKS or (has_zeros and not cell):
                raise InputError(f"{place}: '{column}' is '{cell[:60]}'; write 0 or 1")
    return [
        tuple(label for column, label in columns.items() if _TICKS[folded(cells[column])])
        for _, cells in table.rows
    ]


def check_ticks_agree(
    table: Table, label_column: str, labels: tuple[str, ...], alarms: Sequence[str]
) -> None:
    """A list may have both forms. Its column of labels may then hold only each clip's main one."""
    for column, alarm in tick_columns(table.columns, tuple(alarms)).items():
        for place, cells in table.rows if holds_only_ticks(table, column) else ():
            names = names_in_cell(cells[label_column], labels)
            is_named = any(label_named(place, name, labels) == alarm for name in names)
            if is_named != _TICKS[folded(cells[column])]:
                raise InputError(
                    f"{place}: '{label_column}' and '{column}' disagree; mend the row, or rename "
                    "the column that isn't the labels"
                )


def check_no_more_labels(
    table: Table, label_column: str, labels: tuple[str, ...], alarms: Sequence[str]
) -> None:
    """An alarm that only a column such as `label2` names would count as absent from its clip."""

    def alarms_in(cell: str) -> set[str]:
        found = (find_label(name, labels) for name in names_in_cell(cell, labels))
        return {labels[index] for index in found if index is not None} & set(alarms)

    for column in table.columns:
        if column != label_column and _MORE_LABELS.fullmatch(letters_of(column)):
            for place, cells in table.rows:
                if more := alarms_in(cells[column]) - alarms_in(cells[label_column]):
                    raise InputError(
                        f"{place}: '{column}' has {min(more)}, but '{label_column}' doesn't; write "
                        f"all of a clip's labels in '{label_column}', or rename '{column}'"
                    )
