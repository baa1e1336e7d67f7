"""Clip lists: tables with `path` and `label`, and lines of `path label`."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from cabinbench.core.data.columns import LABEL, PATH, SPLIT, find_column, has_column, label_column
from cabinbench.core.data.excerpts import WHOLE, read_clip_times
from cabinbench.core.data.groups import read_groups
from cabinbench.core.data.tables import read_table
from cabinbench.core.data.time_columns import Interval
from cabinbench.core.errors import InputError
from cabinbench.core.model.description import find_label, read_label_names
from cabinbench.core.reading import local_path, read_text
from cabinbench.core.tracks import video_exists

MAX_LINES = 1_000_000
COMMON_VIDEOS = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpg", ".ts", ".webm"}

_VIDEO_LINE = re.compile(
    rf'"?(.+\.(?:{"|".join(s[1:] for s in COMMON_VIDEOS)})(?:#\d+)?)"?(?:\s+(.+))?', re.I
)
_MAX_LINE = 5000


@dataclass(frozen=True)
class Row:
    place: str
    """Where it was read, for messages."""
    path: str
    label: str
    split: str = ""
    group: str = ""
    times: Interval = WHOLE


def read_list_text(file: Path) -> str:
    text = read_text(file)
    if text.count("\n") > MAX_LINES:
        raise InputError(f"{file} is over the limit of {MAX_LINES:,} lines; divide it")
    if "\0" in text:
        raise InputError(f"{file} holds a NUL character; save it as UTF-8 text")
    return text


def rows_under_header(file: Path, text: str | None = None) -> list[Row] | None:
    """None if no line is a header with a path and a label."""
    table = read_table(
        file, lambda names: has_column(names, PATH) and has_column(names, LABEL), text=text
    )
    if table is None:
        return None
    if len(table.rows) > MAX_LINES:
        raise InputError(f"{file} is over the limit of {MAX_LINES:,} lines; divide it")
    known = [find_column(table, PATH), label_column(table), find_column(table, SPLIT)]
    times, groups = read_clip_times(table, but=known), read_groups(table, but=known)
    rows = []
    for (place, cells), interval, group in zip(table.rows, times, groups, strict=True):
        path, label, split = (cells[column] if column else "" for column in known)
        if not path or not label:
            raise InputError(f"{place}: the {'label' if path else 'path'} is empty")
        is_cut = _is_cut_already(path, interval)
        rows.append(Row(place, path, label, split.casefold(), group, WHOLE if is_cut else interval))
    return rows


def no_header(file: Path) -> InputError:
    return InputError(f"{file} has no header with 'path' and 'label'; start it with: path,label")


def numbered_lines(text: str, file: Path) -> list[tuple[str, str]]:
    """Those that aren't empty, each after its place."""
    lines = enumerate(map(str.strip, text.split("\n")), start=1)
    return [(f"{file}, line {number}", line) for number, line in lines if line]


def rows_in_lines(text: str, file: Path, labels: tuple[str, ...] | None) -> list[Row]:
    """A line with a path alone has its folder's name as its label."""
    lines = numbered_lines(text, file)
    videos = [_VIDEO_LINE.fullmatch(line[:_MAX_LINE]) for _, line in lines]
    rows = [_line(*line, video) for line, video in zip(lines, videos, strict=True)]
    if rows[1:] and not videos[0] and all(videos[1:]):  # a title, unless it is a clip
        rows = rows[not video_exists(local_path(file.parent, rows[0].path)) :]
    if rows and not any(videos) and not video_exists(local_path(file.parent, rows[-1].path)):
        raise no_header(file)
    for row in rows:
        if not row.label:
            raise InputError(f"{row.place}: the label is empty")
    names = {row.label for row in rows}
    are_known = labels and all(find_label(name, labels) is not None for name in names)
    are_numbers = all(name.isdecimal() and len(name) < 10 for name in names)
    return _named(rows, file, labels) if are_numbers and not are_known else rows


def _line(place: str, line: str, video: re.Match[str] | None) -> Row:
    path, label = video.groups() if video else [*line.rsplit(None, 1), None][:2]
    return Row(place, path or "", label or _folder_of(path or ""))


def _named(rows: list[Row], file: Path, labels: tuple[str, ...] | None) -> list[Row]:
    """A number is never taken as a place among the model's labels: lists count from 0 or 1."""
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


def _name_of(row: Row, names: dict[int, str], known: Collection[str], key: Path) -> str:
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
