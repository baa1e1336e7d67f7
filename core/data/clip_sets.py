"""Labelled sets of clips, from a clip list or a folder of classes."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain, zip_longest
from pathlib import Path
from posixpath import basename, normpath
from typing import Any

from cabinbench.core.bags.files import is_bag
from cabinbench.core.data.clip_lists import (
    COMMON_VIDEOS,
    ClipList,
    ListFile,
    Row,
    read_line_list,
    read_table_list,
)
from cabinbench.core.data.drive_clips import annotations_in, clips_from_drives
from cabinbench.core.data.excerpts import ExcerptFinder
from cabinbench.core.data.label_cells import label_named, names_in_cell
from cabinbench.core.data.listed_videos import in_split, skip_missing
from cabinbench.core.data.public_lists import (
    read_hmdb,
    read_kinetics,
    read_something_something,
    read_ucf,
)
from cabinbench.core.errors import InputError
from cabinbench.core.hashes import hash_json, hash_path
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.decision import NO_LABEL
from cabinbench.core.model.description import ModelCard
from cabinbench.core.options import DataOptions
from cabinbench.core.protocols import Clip
from cabinbench.core.reading import local_path
from cabinbench.core.secrets import redact
from cabinbench.core.text import safe_text
from cabinbench.core.tracks import Track, split_track, with_track
from cabinbench.core.video import clips
from cabinbench.core.video.frame_folders import IMAGE_SUFFIXES, frame_files
from cabinbench.core.video.in_memory import FramesInMemory
from cabinbench.core.video.reader import Video, reader_for
from cabinbench.core.video.timeline import Excerpt, Timeline
from cabinbench.core.video.windows import WindowedVideo, read_windows

LIST_READERS = (
    read_hmdb,
    read_something_something,
    read_table_list,
    read_kinetics,
    read_ucf,
    read_line_list,
)
"""One for each form of clip list. The first that recognises a file reads it."""

# What lies beside videos. Any other file counts as a clip, so none is dropped unseen.
_NOTES = {".csv", ".db", ".ini", ".json", ".md", ".srt", ".txt", ".xml", ".yaml", ".yml"}
_SIDE_FILES = IMAGE_SUFFIXES | _NOTES


@dataclass(frozen=True)
class ClipEntry:
    """One labelled clip of a data set: where its video is, and which part of that it is."""

    id: str
    path: str
    """As the clip list gives it. Like `id` and `group`, it is safe text; only `file` opens."""
    file: Path
    label: int
    """The index of its first label, or one past the last index if it has none."""
    group: str
    """Clips of one group share a source, so they aren't independent."""
    split: str
    file_hash: str = ""
    """The hash of the whole video that the clip is cut from. `with_hashes` fills it in."""
    label_name: str = ""
    excerpt: Excerpt | None = None
    grouped: bool = False
    """Whether the list says which source the clip is from. If not, `group` is only its file."""
    fps: float | None = None
    """The frame rate, if the video has no timestamps."""
    frames: FramesInMemory | None = None
    """Set for a clip in memory, whose `file` is only a placeholder."""
    labels: tuple[str, ...] = ()
    """The names of all its labels. Only a set that was read as multi-label has none or several."""
    columns: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The other cells of its row in the clip list, as safe text."""

    @property
    def all_labels(self) -> tuple[str, ...]:
        return self.labels

    @property
    def video(self) -> Video:
        """What the functions of `core.video` read."""
        return self.frames or self.file

    def timeline(self, shape: ClipShape) -> Timeline:
        return clips.timeline_for(self.video, shape, fps=self.fps, excerpt=self.excerpt)

    def read(self, shape: ClipShape) -> Clip:
        """One clip, from the middle of the video."""
        return clips.read_clip(self.video, shape, fps=self.fps, excerpt=self.excerpt)

    def windows(self, card: ModelCard) -> WindowedVideo:
        """That clip, or windows that cover the video if it is long and the model has an alarm."""
        return read_windows(self.video, card, fps=self.fps, excerpt=self.excerpt)

    def check_timed(self, shape: ClipShape) -> None:
        """Ask for `--fps` or a track before a long job starts, not when the file's turn comes."""
        is_timed = reader_for(self.video).has_timestamps() or self.fps is not None
        if not is_timed and (shape.seconds or self.excerpt):
            raise clips.needs_a_rate(self.video)


def load_clip_set(
    data: Path,
    labels: tuple[str, ...] | None,
    options: DataOptions | None = None,
    *,
    split: str | None = None,
    on_missing: Callable[[list[str]], None] | None = None,
    multi_label: bool = False,
    card: ModelCard | None = None,
) -> list[ClipEntry]:
    """The clips of a list, a folder or drives. Labels match by name; with None, any label will do.

    With `multi_label`, a clip may have no label or several. `card` is the model's, if there is one.
    A missing video is refused, unless the options skip it. Then `on_missing` is given the paths of
    all that were left out.
    """
    options = options or {}
    fps, track = options.get("fps"), options.get("track")
    if not data.exists():
        raise InputError(f"{data}: no such clip list or folder")
    source = ListFile(data, labels, multi_label, tuple(card.alarms) if card else ())
    listed = clips_from_drives(source, card, options, split, on_missing) or _read_list(source)
    folder = listed.folder if listed else data
    rows = in_split(listed.rows, split, data) if listed else list(_folder_rows(data, split))
    if not rows:
        raise InputError(f"{data} holds no clips; give a clip list, or a folder for each class")
    if labels and not listed:
        for row in (row for row in rows if not row.label):
            raise InputError(f"{row.place} is in no class folder; move it into one")
    labels, rows_labels = _labels_of(rows, labels, multi_label)
    entries: dict[tuple[str, Track, Excerpt | None], ClipEntry] = {}
    excerpts = ExcerptFinder(fps)
    for row, own in zip(rows, rows_labels, strict=True):
        if "://" in row.path:
            raise InputError(f"{row.place}: the path is a URL; list local files only")
        file = with_track(local_path(folder, row.path) if listed else folder / row.path, track)
        excerpt = excerpts.find(row.place, file, row.times)
        video, own_track = split_track(file)
        if (key := (os.path.realpath(video), own_track or 0, excerpt)) in entries:
            raise InputError(f"{row.place}: {safe_text(row.path)} is listed twice; keep one row")
        name = _video_name(row.path, video, own_track)
        suffix = ("" if own_track is None else f"#{own_track}") + (f"@{excerpt}" if excerpt else "")
        entries[key] = ClipEntry(
            id=safe_text(name + suffix),
            path=safe_text(row.path),
            file=file,
            group=safe_text(row.group or name),
            split=safe_text(row.split),
            excerpt=excerpt,
            grouped=bool(row.group) and not row.group_in_doubt,
            fps=fps,
            columns=safe_columns(row.columns),
            **label_fields(own, labels),
        )
    files = {entry.path: entry.file for entry in entries.values()}
    left_out = skip_missing(files, data, folder, options, on_missing)
    return [entry for entry in entries.values() if entry.path not in left_out]


def label_fields(own: Collection[str], labels: tuple[str, ...]) -> dict[str, Any]:
    """The fields of a `ClipEntry` that has these of the `labels`."""
    indices = sorted(map(labels.index, set(own)))
    names = tuple(labels[index] for index in indices)
    first = indices[0] if indices else len(labels)
    return {"label": first, "label_name": safe_text((*labels, NO_LABEL)[first]), "labels": names}


def safe_columns(cells: Mapping[str, str]) -> dict[str, str]:
    """A run keeps these, so a camera's URL loses its password."""
    return {
        safe_text(name): safe_text(redact(cell) if "://" in cell else cell)
        for name, cell in cells.items()
    }


def _labels_of(
    rows: Sequence[Row], labels: tuple[str, ...] | None, multi_label: bool
) -> tuple[tuple[str, ...], list[list[str]]]:
    """The model's labels, or else all that the rows name; and each row's own among them."""
    in_cell = cache(lambda cell: names_in_cell(cell, labels) if multi_label else [cell])
    written = [in_cell(row.label) if row.labels is None else row.labels for row in rows]
    known = labels or tuple(dict.fromkeys(chain.from_iterable(written)))
    spelt: dict[str, str] = {}
    for row, names in zip(rows, written, strict=True):
        spelt |= {name: label_named(row.place, name, known) for name in names if name not in spelt}
    return known, [[spelt[name] for name in names] for names in written]


def _video_name(written: str, video: Path, track: Track | None) -> str:
    """The list's path, with forward slashes and without the name of any track or topic."""
    name = normpath(written.replace("\\", "/"))
    names_a_track = track is not None and (isinstance(track, str) or basename(name) != video.name)
    return re.sub(r"/?#[^#]+$", "", name) if names_a_track else name


def with_hashes(entries: Iterable[ClipEntry]) -> list[ClipEntry]:
    """The entries with `file_hash` filled in. Each file is read once."""
    hash_once = cache(hash_path)
    return [
        replace(
            entry, file_hash=entry.frames.content_hash if entry.frames else hash_once(entry.file)
        )
        for entry in entries
    ]


def splits_in(data: Path) -> set[str]:
    """The values of a list's `split` column, or the usual splits among a folder's folders."""
    file = ListFile(data, multi_label=True)
    if annotations := annotations_in(file):
        return {video.split for video in annotations.videos} - {""}
    if listed := _read_list(file):
        return {row.split for row in listed.rows} - {""}
    return {name for name in ("train", "val", "test") if (data / name).is_dir()}


def _read_list(file: ListFile) -> ClipList | None:
    """The rows of a clip list, or None for a folder of classes."""
    if file.path.is_dir():
        return read_hmdb(file)
    for read in LIST_READERS:
        if listed := read(file):
            return listed
    raise InputError(
        f"{file.path} has no header with 'path' and 'label'; start it with: path,label"
    )


def sample(entries: Sequence[ClipEntry], limit: int, *, seed: int) -> list[ClipEntry]:
    """At most `limit` clips, taken from each class in turn. The list's order doesn't matter."""
    by_class = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: hash_json([seed, entry.id])):
        by_class[entry.label, entry.labels].append(entry)
    in_turn = filter(None, chain.from_iterable(zip_longest(*by_class.values())))
    chosen = {entry.id for entry in list(in_turn)[:limit]}
    return [entry for entry in entries if entry.id in chosen]


def _folder_rows(data: Path, split: str | None) -> Iterator[Row]:
    root = data / (split or "")
    if not root.is_dir():
        raise InputError(f"{data} has no folder '{split}' of classes; leave out --split")
    for item in _visible(root):
        loose = [item] if item.suffix.lower() in COMMON_VIDEOS else []
        label, found = (item.name, list(_clips_under(item))) if item.is_dir() else ("", loose)
        pictures = [clip for clip in found if clip.is_dir() and not is_bag(clip)]
        if 0 < len(pictures) < len(found):
            raise InputError(
                f"{item} holds videos, and also pictures in {pictures[0]}, which may or may not "
                "be a clip; move one kind out, or use a clip list"
            )
        for clip in found:
            yield Row(safe_text(str(item)), clip.relative_to(data).as_posix(), label, split or "")


def _clips_under(folder: Path) -> Iterator[Path]:
    for item in _visible(folder):
        if item.is_dir() and not is_bag(item):
            inside = list(_clips_under(item))
            yield from inside or ([item] if frame_files(item) else [])
        elif item.is_dir() or item.suffix.lower() not in _SIDE_FILES:
            yield item


def _visible(folder: Path) -> list[Path]:
    return sorted(item for item in folder.iterdir() if not item.name.startswith((".", "__MACOSX")))
