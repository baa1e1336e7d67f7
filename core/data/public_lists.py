"""The lists of UCF-101, HMDB-51, Kinetics and Something-Something, as they are published."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cabinbench.core.data.annotations import json_of, split_named_by
from cabinbench.core.data.clip_lists import ClipList, ListFile, Row, read_line_list
from cabinbench.core.data.tables import read_table
from cabinbench.core.errors import InputError
from cabinbench.core.model.description import find_label
from cabinbench.core.reading import local_path

_UCF_LIST = re.compile(r"(train|test)list\d+\.txt", re.IGNORECASE)
_UCF_CLIP = re.compile(r"v_(\w+_g\d+)_c\d+")
_HMDB_LIST = re.compile(r"(.+)_test_split(\d)\.txt", re.IGNORECASE)
_HMDB_SPLITS = {"0": None, "1": "train", "2": "test"}
_KINETICS_COLUMNS = ("label", "youtube_id", "time_start", "time_end")
_VIDEO_FOLDERS = ("", "videos", "UCF-101", "hmdb51_org")
_SOMETHING_FOLDERS = ("20bn-something-something-v2", "rawframes")
_ROWS_TRIED = 100


def read_ucf(file: ListFile) -> ClipList | None:
    """A list such as `testlist01.txt`, whose name gives the split."""
    name = _UCF_LIST.fullmatch(file.path.name)
    if not (name and (listed := read_line_list(file))):
        return None
    rows = [replace(row, split=name[1].lower(), group=_source_of(row.path)) for row in listed.rows]
    return _locate_videos(listed.folder, [rows])


def read_hmdb(file: ListFile) -> ClipList | None:
    """One class's list, or a folder of them. Of several splits, the first is read."""
    paths = sorted(file.path.iterdir()) if file.path.is_dir() else [file.path]
    names = [name for p in paths if p.name[0] != "." and (name := _HMDB_LIST.fullmatch(p.name))]
    if not names:
        return None
    folder, first = paths[0].parent, min(name[2] for name in names)
    rows = [row for n in names if n[2] == first for row in _hmdb_rows(folder / n[0], n[1])]
    return _locate_videos(folder, [rows])


def read_kinetics(file: ListFile) -> ClipList | None:
    """A table that names each clip by its YouTube id and its times."""
    needed = set(_KINETICS_COLUMNS)
    table = read_table(
        file.path, lambda names: needed <= {*map(str.casefold, names)}, text=file.text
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
    by_class = [replace(row, path=f"{row.label}/{row.path}") for row in rows]
    without_spaces = [replace(row, path=row.path.replace(" ", "_")) for row in by_class]
    first_split = sorted({row.split for row in rows})[:1]
    return _locate_videos(file.path.parent, [rows, by_class, without_spaces], *first_split)


def read_something_something(file: ListFile) -> ClipList | None:
    """A JSON list of ids. A clip's class is its `template`, and its `label` is only a caption."""
    clips = json_of(file)
    if not (clips and isinstance(clips, list) and all(isinstance(clip, dict) for clip in clips)):
        return None
    if clips[0].keys() == {"id"}:
        raise InputError(f"{file.path} has no labels; give validation.json or train.json")
    if "template" not in clips[0]:
        return None
    rows, split = [], split_named_by(file.path)
    for number, clip in enumerate(clips, start=1):
        place, name, label = f"{file.path}, clip {number}", clip.get("id"), clip.get("template")
        if not (isinstance(name, str | int) and isinstance(label, str)):
            raise InputError(f"{place}: give an id and a template")
        if find_label(label, file.labels or ()) is None:  # labels.json has no brackets
            label = label.replace("[", "").replace("]", "")
        rows.append(Row(place, str(name), label, split))
    layouts = [[replace(row, path=row.path + end) for row in rows] for end in (".webm", ".mp4", "")]
    return _locate_videos(file.path.parent, layouts, *_SOMETHING_FOLDERS)


def _source_of(path: str) -> str:
    return found[1] if (found := _UCF_CLIP.search(path)) else ""


def _hmdb_rows(file: Path, label: str) -> Iterator[Row]:
    for place, line in ListFile(file).lines():
        name, code = [*line.rsplit(None, 1), ""][:2]
        if code not in _HMDB_SPLITS:
            raise InputError(f"{place}: after the name, give 1 for train, 2 for test or 0")
        if split := _HMDB_SPLITS[code]:
            source = name.rpartition(f"_{label}_")[0] or name
            yield Row(place, f"{label}/{name}", label, split, f"{label}/{source}")


def _locate_videos(folder: Path, layouts: list[list[Row]], *more: str) -> ClipList:
    """Try the usual folders and each layout, as these lists don't say where their videos are."""
    for base in (folder, folder / ".."):
        for root in (base / name for name in (*_VIDEO_FOLDERS, *more)):
            for rows in layouts:
                tried = rows[:: 1 + len(rows) // _ROWS_TRIED]
                if any(local_path(root, row.path).exists() for row in tried):
                    return ClipList(root, rows)
    return ClipList(folder, layouts[0])
