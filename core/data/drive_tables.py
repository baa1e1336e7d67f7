"""Our own list of drives: a table with a row for each incident, or for a drive that has none."""

from collections.abc import Sequence

from cabinbench.core.data.annotations import Annotations, Mark, MarkedVideo
from cabinbench.core.data.clip_lists import ListFile
from cabinbench.core.data.columns import (
    LABELS,
    PATH,
    SPLIT,
    find_column,
    has_column,
    label_column,
    note_once,
    source_word,
    words_of,
)
from cabinbench.core.data.excerpts import WHOLE, read_clip_times
from cabinbench.core.data.groups import names_a_source, read_groups
from cabinbench.core.data.label_cells import names_in_cell
from cabinbench.core.data.tables import Table, read_json_lines, read_table, table_of
from cabinbench.core.data.time_columns import role_hinted_by
from cabinbench.core.errors import InputError, some_of
from cabinbench.core.model.description import ModelCard
from cabinbench.core.text import folded, letters_of

VIDEO = (*PATH, "drive", "drivepath", "drivefile", "recording", "source")
_FLAGS = ("alarm", "isalarm", "incident", "isincident", "event")


def drive_table(file: ListFile) -> Table | None:
    """The file's table, if it has a column of videos and one of times."""

    def is_header(names: list[str]) -> bool:
        return has_column(names, VIDEO) and any(map(role_hinted_by, names))

    if file.path.suffix.lower() in (".jsonl", ".ndjson"):
        table = table_of(file.path, read_json_lines(file.path, file.text or "") or [])
        return table if is_header(table.columns) else None
    return read_table(file.path, is_header, text=file.text)


def is_no_clip_list(table: Table) -> bool:
    """Whether a table is surely of drives, and not a clip list with a slip in it.

    A clip list has a path and a label in every row, though that column may have a strange name.
    """
    starts = [name for name in table.columns if role_hinted_by(name) == "start"]
    if not (starts and has_column(table.columns, PATH)):
        return bool(starts)
    timed = [any(row[name] for name in starts) for _, row in table.rows]
    if label := label_column(table, LABELS):
        return not all(timed) and timed == [bool(row[label]) for _, row in table.rows]
    others = _describing_columns(table, [find_column(table, PATH), find_column(table, SPLIT)])
    return not all(timed) or all(len(set(table.values(name))) < 2 for name in others)


def _describing_columns(table: Table, known: list[str | None]) -> list[str]:
    unread = (name for name in table.columns if name and name not in known)
    return [name for name in unread if not (role_hinted_by(name) or source_word(name))]


def read_drive_table(table: Table, card: ModelCard | None) -> Annotations:
    """A row with a label and no times says that the whole video shows it."""
    known = [find_column(table, VIDEO), label_column(table, LABELS), find_column(table, SPLIT)]
    path, label, split = known
    intervals = read_clip_times(table, exclude=known)
    groups, in_doubt = read_groups(table, path or "", exclude=known)
    has_labels = bool(label and table.values(label))
    unread = [name for name in table.columns if not (name in known or role_hinted_by(name))]
    if not has_labels:
        timed = [row for row, times in zip(table.rows, intervals, strict=True) if times != WHOLE]
        incidents, others = (
            Table(table.file, table.columns, timed),
            _describing_columns(table, known),
        )
        for alarm in (card and card.alarms) or [""]:
            for caution in check_all_real(incidents, others, alarm):
                note_once(caution)
    videos = []
    for (place, cells), times, group in zip(table.rows, intervals, groups, strict=True):
        name, text, subset = (cells[column] if column else "" for column in (path, label, split))
        if not name:
            raise InputError(f"{place}: the video's path is empty; give it in every row")
        if "://" in name:
            raise InputError(f"{place}: the path is a URL; list local files only")
        if times != WHOLE and (times.start is None or (has_labels and not text)):
            raise InputError(f"{place}: the {'label' if times.start else 'start'} is empty")
        names = names_in_cell(text, card.labels if card else None) if has_labels else [""]
        marks = [Mark(place, n, times) for n in names if times != WHOLE or names_a_source(n)]
        columns = {column: cells[column] for column in unread if column}
        videos.append(MarkedVideo(place, name, marks, group, subset.casefold(), columns=columns))
    return Annotations(videos, has_paths=True, groups_in_doubt=in_doubt)


def check_all_real(table: Table, unread: Sequence[str], alarm_label: str | None) -> list[str]:
    """Refuse a column that seems to mark some rows as calm, and name any other that varies.

    A calm row that passed for an incident would excuse the false alarms in it.
    """
    varying = {name: set(map(folded, table.values(name))) for name in unread}
    varying = {name: values for name, values in varying.items() if len(values) > 1}
    alarm = folded(alarm_label or "")
    for name, values in varying.items():
        is_flag = alarm in words_of(name) or letters_of(name) in _FLAGS
        if alarm in values or (is_flag and values & {"0", "false", "no"}):
            raise InputError(
                f"{table.file}: the column '{name}' seems to say which rows are "
                f"'{alarm_label or 'incidents'}'; list only those, or name each row's label in a "
                "column 'label'"
            )
    said = f"Rows of {table.file} count as incidents, whatever their {some_of(varying)}."
    return [said] if varying else []
