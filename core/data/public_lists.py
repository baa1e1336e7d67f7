"""The lists of UCF-101, HMDB-51 and Kinetics, as they are published."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from cabinbench.core.data.clip_lists import Row, numbered_lines, read_list_text, rows_in_lines
from cabinbench.core.data.tables import read_table
from cabinbench.core.errors import InputError
from cabinbench.core.reading import local_path

_UCF_LIST = re.compile(r"(train|test)list\d+\.txt", re.IGNORECASE)
_UCF_CLIP = re.compile(r"v_(\w+_g\d+)_c\d+")
_HMDB_LIST = re.compile(r"(.+)_test_split(\d)\.txt", re.IGNORECASE)
_HMDB_SPLITS = {"0": None, "1": "train", "2": "test"}
_KINETICS_COLUMNS = ("label", "youtube_id", "time_start", "time_end")
_KINETICS_FOLDERS: tuple[Callable[[Row], str], ...] = (
    lambda row: "",
    lambda row: f"{row.label}/",
    lambda row: f"{row.label.replace(' ', '_')}/",
)
_VIDEO_FOLDERS = ("", "videos", "UCF-101", "hmdb51_org")
_ROWS_TRIED = 100

Found = tuple[Path, list[Row]]
"""The folder that the paths start from, and the rows."""


def read_ucf(text: str, file: Path, labels: tuple[str, ...] | None) -> Found | None:
    if not (name := _UCF_LIST.fullmatch(file.name)):
        return None
    rows = [
        replace(row, split=name[1].lower(), group=_source_of(row.path))
        for row in rows_in_lines(text, file, labels)
    ]
    return _where_videos_are(file.parent, [rows])


def read_hmdb(data: Path) -> Found | None:
    """One class's list, or a folder of them. Of several splits, the first is read."""
    folder, files = (data, sorted(data.iterdir())) if data.is_dir() else (data.parent, [data])
    names = [name for f in files if f.name[0] != "." and (name := _HMDB_LIST.fullmatch(f.name))]
    if not names:
        return None
    first = min(name[2] for name in names)
    rows = [row for n in names if n[2] == first for row in _hmdb_rows(folder / n[0], n[1])]
    return _where_videos_are(folder, [rows])


def read_kinetics(text: str | None, file: Path) -> Found | None:
    table = read_table(
        file, lambda names: set(_KINETICS_COLUMNS) <= set(map(str.casefold, names)), text=text
    )
    if table is None:
        return None
    rows = []
    for place, cells in table.rows:
        values = {name.casefold(): cell for name, cell in cells.items()}
        label, video, start, end = (values[name] for name in _KINETICS_COLUMNS)
        if not (label and video and start.isdecimal() and end.isdecimal()):
            raise InputError(f"{place}: give a label, a youtube_id and two whole seconds")
        name = f"{video}_{start.zfill(6)}_{end.zfill(6)}.mp4"
        rows.append(Row(place, name, label, values.get("split", "").casefold(), video))
    layouts = [[replace(r, path=inside(r) + r.path) for r in rows] for inside in _KINETICS_FOLDERS]
    return _where_videos_are(file.parent, layouts, *sorted({row.split for row in rows})[:1])


def _source_of(path: str) -> str:
    return found[1] if (found := _UCF_CLIP.search(path)) else ""


def _hmdb_rows(file: Path, label: str) -> Iterator[Row]:
    for place, line in numbered_lines(read_list_text(file), file):
        name, code = [*line.rsplit(None, 1), ""][:2]
        if code not in _HMDB_SPLITS:
            raise InputError(f"{place}: after the name, give 1 for train, 2 for test or 0")
        if split := _HMDB_SPLITS[code]:
            source = name.rpartition(f"_{label}_")[0] or name
            yield Row(place, f"{label}/{name}", label, split, f"{label}/{source}")


def _where_videos_are(folder: Path, layouts: list[list[Row]], *more: str) -> Found:
    """These lists are published apart from their videos, and don't say where those are."""
    for base in (folder, folder / ".."):
        for root in (base / name for name in (*_VIDEO_FOLDERS, *more)):
            for rows in layouts:
                tried = rows[:: 1 + len(rows) // _ROWS_TRIED]
                if any(local_path(root, row.path).exists() for row in tried):
                    return root, rows
    return folder, layouts[0]
