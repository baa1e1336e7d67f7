"""Clip lists: tables with `path` and `label`, and lines of `path label`.

Each form of list has a function that takes a `ListFile`, and returns a `ClipList` or, if the file
isn't in its form, None. `clip_sets.LIST_READERS` tries them in turn.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from cabinbench.core.data.columns import (
    LABEL,
    LABELS,
    PATH,
    SPLIT,
    find_column,
    has_column,
    label_column,
    note_once,
)
from cabinbench.core.data.excerpts import WHOLE, read_clip_times
from cabinbench.core.data.groups import read_groups
from cabinbench.core.data.label_cells import (
    check_no_more_labels,
    check_ticks_agree,
    holds_only_ticks,
    tick_columns,
    ticked_labels,
)
from cabinbench.core.data.tables import IsHeader, Table, is_spreadsheet, read_table
from cabinbench.core.data.time_columns import Interval
from cabinbench.core.errors import InputError
from cabinbench.core.model.description import find_label, read_label_names
from cabinbench.core.reading import local_path, read_text
from cabinbench.core.text import counted
from cabinbench.core.tracks import video_exists

MAX_LINES = 1_000_000
COMMON_VIDEOS = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpg", ".ts", ".webm"}
COMMON_VIDEOS |= {".bag", ".db3", ".mcap"}

_VIDEO_LINE = re.compile(
    rf'"?(.+\.(?:{"|".join(s[1:] for s in COMMON_VIDEOS)})(?:#[\w/]+)?)"?(?:\s+(.+))?', re.I
)
_MAX_LINE = 5000


@dataclass(frozen=True)
class Row:
    """One clip, as its list gives it."""

    place: str
    """Where it was read, for messages."""
    path: str
    label: str
    split: str = ""
    group: str = ""
    times: Interval = WHOLE
    group_in_doubt: bool = False
    """Whether a column that wasn't used may join this clip's group to others."""
    labels: tuple[str, ...] | None = None
    """In place of `label`, from a list that gives a clip's labels apart. It may be empty."""
    columns: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The row's other cells, by which results can be sliced."""


class ClipList(NamedTuple):
    folder: Path
    """Where the rows' paths start from."""
    rows: list[Row]


@dataclass(frozen=True)
class ListFile:
    """A file that should be a clip list, and the labels of the model that it is read for."""

    path: Path
    labels: tuple[str, ...] | None = None
    multi_label: bool = False
    """Whether a clip may have no label, or several."""
    alarms: tuple[str, ...] = ()

    @cached_property
    def text(self) -> str | None:
        """The file's text, or None for a spreadsheet."""
        if is_spreadsheet(self.path):
            return None
        text = read_text(self.path)
        _check_length(self.path, text.count("\n"))
        if "\0" in text:
            raise InputError(f"{self.path} holds a NUL character; save it as UTF-8 text")
        return text

    def lines(self) -> list[tuple[str, str]]:
        """The place and the text of each line that isn't empty."""
        lines = enumerate(map(str.strip, (self.text or "").split("\n")), start=1)
        return [(f"{self.path}, line {number}", line) for number, line in lines if line]


def _check_length(file: Path, lines: int) -> None:
    if lines > MAX_LINES:
        raise InputError(f"{file} is over the limit of {MAX_LINES:,} lines; divide it")


def read_table_list(file: ListFile) -> ClipList | None:
    """A table whose header has a path, and a label or a column of 0 and 1 for each label."""
    if (found := _labelled_table(file)) is None:
        return None
    table, label_name, ticks = found
    _check_length(file.path, len(table.rows))
    named = [find_column(table, PATH), label_name, find_column(table, SPLIT)]
    known = [*named, *ticks]
    intervals = read_clip_times(table, exclude=known)
    groups, in_doubt = read_groups(table, known[0] or "", exclude=known)
    others = [name for name in table.columns if name and name not in known]
    rows = []
    for (place, cells), interval, group, ticked in zip(
        table.rows, intervals, groups, ticked_labels(table, ticks), strict=True
    ):
        path, label, split = (cells[column] if column else "" for column in named)
        if not path or not (label or file.multi_label):
            raise InputError(f"{place}: the {'label' if path else 'path'} is empty")
        times = WHOLE if _is_cut_already(path, interval) else interval
        row = Row(place, path, label, split.casefold(), group, times, in_doubt)
        columns = {name: cells[name] for name in others}
        rows.append(replace(row, labels=ticked if ticks else None, columns=columns))
    if label_name and file.labels and (empty := len(rows) - len(table.values(label_name))):
        note_once(f"{file.path}: an empty label counts as none, in {counted(empty, 'row')}")
    return ClipList(file.path.parent, rows)


def _labelled_table(file: ListFile) -> tuple[Table, str | None, dict[str, str]] | None:
    """The table, and its column of labels or else its columns of 0 and 1."""

    def table_with(has_labels: IsHeader) -> Table | None:
        return read_table(
            file.path, lambda names: has_column(names, PATH) and has_labels(names), text=file.text
        )

    spellings = (*LABEL, *LABELS) if file.multi_label else LABEL
    if table := table_with(lambda names: has_column(names, spellings)):
        column = label_column(table, spellings)
        if column and file.labels and file.alarms[1:]:
            check_ticks_agree(table, column, file.labels, file.alarms)
        if column and file.labels and file.multi_label:
            check_no_more_labels(table, column, file.labels, file.alarms)
        return table, column, {}
    if file.multi_label and (
        table := table_with(lambda n: bool(tick_columns(n, file.labels) if file.labels else n[1:]))
    ):
        return (table, None, ticks) if (ticks := _tick_columns_of(file, table)) else None
    return None


def _tick_columns_of(file: ListFile, table: Table) -> dict[str, str]:
    """With no model to name the labels, any column that holds only 0 and 1 is one."""
    if not file.labels:
        filled = (name for name in table.columns if table.values(name))
        return {name: name for name in filled if holds_only_ticks(table, name)}
    ticks = tick_columns(table.columns, file.labels)
    for alarm in file.alarms:
        if alarm not in ticks.values():
            raise InputError(
                f"{file.path} has no column '{alarm}'; add one, with 0 or 1 in each row"
            )
    return ticks


def read_line_list(file: ListFile) -> ClipList | None:
    """Lines of `path label`. A line with a path alone has its folder's name as its label."""
    folder, lines = file.path.parent, file.lines()
    videos = [_VIDEO_LINE.fullmatch(line[:_MAX_LINE]) for _, line in lines]
    rows = [_row_of_line(*line, video) for line, video in zip(lines, videos, strict=True)]
    may_have_title = rows[1:] and not videos[0] and all(videos[1:])
    if may_have_title and not video_exists(local_path(folder, rows[0].path)):
        del rows[0]
    names_no_video = (
        rows and not any(videos) and not video_exists(local_path(folder, rows[-1].path))
    )
    if names_no_video or file.text is None:
        return None
    for row in rows:
        if not row.label:
            raise InputError(f"{row.place}: the label is empty")
    names = {row.label for row in rows}
    are_known = file.labels and all(find_label(name, file.labels) is not None for name in names)
    if not are_known and all(name.isdecimal() and len(name) < 10 for name in names):
        rows = _with_label_names(rows, file.path, file.labels)
    return ClipList(folder, rows)


def _row_of_line(place: str, line: str, video: re.Match[str] | None) -> Row:
    path, label = video.groups("") if video else [*line.rsplit(None, 1), ""][:2]
    return Row(place, path, label or _folder_of(path))


def _with_label_names(rows: list[Row], file: Path, labels: tuple[str, ...] | None) -> list[Row]:
    """Replace numbers by the names in a key file beside the list, or else by the folders' names.

    A number is never taken as an index into the model's labels, as lists count from 0 or from 1.
    """
    keys = [*file.parent.glob("classInd.txt"), *sorted(file.parent.glob("label_map*.txt"))]
    if keys:
        names = read_label_names(keys[0])
        known = set(names.values())
        return [replace(row, label=_name_of(row, names, known, keys[0])) for row in rows]
    pairs = {(row.label, _folder_of(row.path)) for row in rows}
    folders = {folder for _, folder in pairs}
    one_to_one = len(pairs) == len(folders) == len({number for number, _ in pairs})
    if one_to_one and all(f and (not labels or find_label(f, labels) is not None) for f in folders):
        return [replace(row, label=_folder_of(row.path)) for row in rows]
    if labels:
        raise InputError(
            f"{file} gives labels as numbers; write their names, or put a classInd.txt beside it "
            f"with lines such as '{rows[0].label} NAME'"
        )
    return rows


def _name_of(row: Row, names: dict[int, str], known: set[str], key: Path) -> str:
    name, folder = names.get(int(row.label)), _folder_of(row.path)
    if name is None:
        raise InputError(f"{row.place}: {key} has no class {row.label}")
    if folder in known and folder != name:
        raise InputError(
            f"{row.place}: the folder is '{folder}', but by {key} the label is '{name}'"
        )
    return name


def _folder_of(path: str) -> str:
    return PurePosixPath(path.replace("\\", "/")).parent.name


def _is_cut_already(path: str, times: Interval) -> bool:
    """Kinetics names a clip by its times in the source video, as in ID_000417_000427.mp4."""
    named = times.start and times.end and re.search(r"_(\d{6})_(\d{6})\.\w+$", path)
    return bool(named and [int(named[1]), int(named[2])] == [t and t.value for t in times[:2]])
