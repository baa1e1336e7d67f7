"""Reading a list of drives, in any of its forms."""

import os
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from posixpath import normpath

from cabinbench.core.data.annotations import Annotations, Mark, MarkedVideo, usual_split
from cabinbench.core.data.clip_lists import ListFile
from cabinbench.core.data.columns import note_once
from cabinbench.core.data.cvat import read_cvat
from cabinbench.core.data.drive_tables import drive_table, read_drive_table
from cabinbench.core.data.drives import Drive, Incident
from cabinbench.core.data.excerpts import WHOLE
from cabinbench.core.data.frame_times import frame_time, in_seconds, quick_edges, seconds_at_least
from cabinbench.core.data.groups import joined_by_links
from cabinbench.core.data.incident_labels import with_model_labels
from cabinbench.core.data.label_studio import read_label_studio
from cabinbench.core.data.listed_videos import in_split, skip_missing
from cabinbench.core.data.public_drives import read_activitynet, read_drive_and_act, read_ucf_crime
from cabinbench.core.data.time_columns import Interval
from cabinbench.core.data.video_finder import VideoFinder, best_names_for
from cabinbench.core.errors import InputError, UnreadableVideoError, some_of
from cabinbench.core.model.description import ModelCard
from cabinbench.core.options import DataOptions
from cabinbench.core.reading import local_path
from cabinbench.core.text import safe_text
from cabinbench.core.tracks import video_exists, with_track
from cabinbench.core.video.reader import check_fps
from cabinbench.core.video.timeline import Edges, Excerpt

EXPORT_READERS = (
    read_label_studio,
    read_activitynet,
    read_cvat,
    read_drive_and_act,
    read_ucf_crime,
)
"""One for each form that another program writes. The first that recognises a file reads it."""

Located = list[tuple[Path, MarkedVideo]]


def lists_drives(file: Path) -> bool:
    """Whether it is another program's annotations, or a table with videos and times."""
    listed = ListFile(file)
    return file.is_file() and bool(exported_annotations(listed) or drive_table(listed))


def read_drives(
    file: Path,
    card: ModelCard | None,
    options: DataOptions | None = None,
    *,
    split: str | None = None,
    video: Path | None = None,
    on_missing: Callable[[list[str]], None] | None = None,
) -> list[Drive]:
    """The list's drives, or only that of `video`. With a card, labels are spelt as the model's.

    A missing video is refused, unless the options skip it. Then `on_missing` is given the names of
    all that were left out.
    """
    listed = ListFile(file)
    annotations = exported_annotations(listed)
    if annotations is None:
        if (table := drive_table(listed)) is None:
            raise InputError(f"{file} is no list of drives; start it with: path,start,end,label")
        annotations = read_drive_table(table, card)
    return drives_of(
        annotations, file, card, options or {}, split=split, video=video, on_missing=on_missing
    )


def drives_of(
    annotations: Annotations,
    file: Path,
    card: ModelCard | None,
    options: DataOptions,
    *,
    split: str | None,
    video: Path | None = None,
    on_missing: Callable[[list[str]], None] | None,
) -> list[Drive]:
    """`read_drives`, for a file that has been parsed already."""
    if card:
        annotations = with_model_labels(annotations, card, file)
    if split and not annotations.has_paths:
        split = usual_split(split)
    annotations = replace(annotations, videos=in_split(annotations.videos, split, file))
    located = _locate(annotations, file, options, video)
    files = {marked.name: found for found, marked in located}
    missing = skip_missing(files, file, file.parent, options, on_missing)
    present = [(found, marked) for found, marked in located if marked.name not in missing]
    return _drives(present, annotations, file, options)


def read_export(
    file: Path, options: DataOptions | None = None, *, video: Path | None = None
) -> list[Drive] | None:
    """The drives in another program's annotations, whose videos needn't be here, or else None."""
    if (annotations := exported_annotations(ListFile(file))) is None:
        return None
    located = _locate(annotations, file, options or {}, video)
    return _drives(located, annotations, file, options or {})


def exported_annotations(file: ListFile) -> Annotations | None:
    return next(filter(None, (read(file) for read in EXPORT_READERS)), None)


def _locate(listed: Annotations, file: Path, options: DataOptions, video: Path | None) -> Located:
    """Each entry with its file, which doesn't exist if it wasn't found."""
    if not listed.videos:
        raise InputError(f"{file} holds no drives")
    track, names = options.get("track"), [marked.name for marked in listed.videos]
    if video is not None:
        if len(own := best_names_for(video, names)) != 1:
            among = some_of(sorted(own or set(names)))
            raise InputError(f"{file} doesn't say which of its videos is {video}; it has {among}")
        return [(with_track(video, track), each) for each in listed.videos if each.name in own]
    finder = VideoFinder(file.parent, listed.folders)
    located, first_at = [], dict[Path, MarkedVideo]()
    for marked in listed.videos:
        found = None if listed.has_paths else finder.find(marked.name, marked.place)
        if found and (other := first_at.setdefault(found, marked)).name != marked.name:
            raise InputError(
                f"{marked.place}: '{marked.name}' and '{other.name}' would both be {found}; put "
                "each video in the folders that the list gives"
            )
        located.append((with_track(found or local_path(file.parent, marked.name), track), marked))
    return located


def _drives(located: Located, listed: Annotations, file: Path, options: DataOptions) -> list[Drive]:
    """Entries of one video become one drive, and groups that share a video become one."""
    check_fps(fps := options.get("fps"))
    keys = [os.path.realpath(found) for found, _ in located]
    pairs = zip(keys, located, strict=True)
    groups = joined_by_links((marked.group, key) for key, (_, marked) in pairs if marked.group)
    entries: dict[str, Located] = {}
    for key, entry in zip(keys, located, strict=True):
        entries.setdefault(key, []).append(entry)
    drives = []
    for own in entries.values():
        found, parts = own[0][0], [marked for _, marked in own]
        splits = sorted({marked.split for marked in parts} - {""})
        if splits[1:]:
            raise InputError(f"{parts[-1].place}: the video is in {' and '.join(splits)}; pick one")
        name = normpath(path_from(file.parent, found))
        group = next((groups[marked.group] for marked in parts if marked.group), "")
        clock = _VideoClock(found, fps, file, own_rate=listed.own_rate)
        incidents = {clock.incident(mark, marked.rate) for marked in parts for mark in marked.marks}
        drive = Drive(
            id=safe_text(name),
            file=found,
            incidents=tuple(sorted(incidents)),
            group=safe_text(group or name),
            grouped=bool(group) and not listed.groups_in_doubt,
            group_in_doubt=listed.groups_in_doubt,
            split=safe_text("".join(splits)),
            fps=fps,
            excerpt=clock.watched(parts),
            place=parts[0].place,
            columns=_shared_cells(parts),
        )
        drives.append(drive)
    return drives


def path_from(folder: Path, video: Path) -> str:
    """The video's path as a list in that folder would give it."""
    return (video.relative_to(folder) if video.is_relative_to(folder) else video).as_posix()


def _shared_cells(parts: list[MarkedVideo]) -> dict[str, str]:
    cells = {name: {part.columns[name] for part in parts} - {""} for name in parts[0].columns}
    return {name: "".join(own) if len(own) == 1 else "" for name, own in cells.items()}


class _VideoClock:
    """Turns the times that a list gives for one video into its seconds."""

    def __init__(self, video: Path, fps: float | None, listed: Path, *, own_rate: bool) -> None:
        self._video, self._fps, self._listed, self._own_rate = video, fps, listed, own_rate

    @cached_property
    def _edges(self) -> Edges | None:
        """None if the video is missing or unreadable, which is reported when its turn comes."""
        try:
            return quick_edges(self._video, self._fps) if video_exists(self._video) else None
        except UnreadableVideoError:
            return None

    @property
    def _length(self) -> Fraction | None:
        return Fraction(self._edges[-1] - self._edges[0]) if self._edges else None

    @cached_property
    def _least_length(self) -> Fraction:
        try:
            return seconds_at_least(self._video) if video_exists(self._video) else Fraction(0)
        except UnreadableVideoError:
            return Fraction(0)

    def incident(self, mark: Mark, rate: Fraction | None) -> Incident:
        start, end = self._seconds(mark.times, rate)
        if end < start:
            raise InputError(f"{mark.place}: it ends before it starts")
        if end < self._least_length:  # an uneven video would be decoded for its exact length
            return Incident(float(start), float(end), safe_text(mark.label), mark.place)
        if self._length is not None and start >= self._length:
            rate_too = ", or give the tool's frame rate with --fps" if self._own_rate else ""
            raise InputError(
                f"{mark.place}: the incident at {float(start):g}-{float(end):g} s is past the end "
                f"of {self._video}, which lasts {float(self._length):.2f} s; mend it{rate_too}"
            )
        if self._length is not None and end > self._length + 1:
            note_once(f"{mark.place}: the incident is cut short by the end of {self._video}")
        end = min(end, self._length or end)
        return Incident(float(start), float(end), safe_text(mark.label), mark.place)

    def watched(self, parts: list[MarkedVideo]) -> Excerpt | None:
        """The part of the video that the entries cover together, or None for all of it."""
        if not all(part.watched for part in parts) or self._length is None:
            return None
        spans = sorted(self._seconds(part.watched or WHOLE, None) for part in parts)
        start, end = spans[0]
        for first, last in spans:
            if first > end:
                raise InputError(
                    f"{parts[-1].place}: nobody annotated {self._video} from {float(end):g} to "
                    f"{float(first):g} s; export its parts one at a time"
                )
            end = max(end, last)
        excerpt = Excerpt(start, end if end < self._length else None)
        return excerpt if any(excerpt) else None

    def _seconds(self, times: Interval, rate: Fraction | None) -> tuple[Fraction, Fraction]:
        if times == WHOLE:
            return Fraction(0), self._length or Fraction(0)
        start, end = in_seconds(times, lambda frame: self._time_of(frame, rate))
        first = start.value if start else Fraction(0)
        return first, end.value if end else first

    def _time_of(self, frame: int, rate: Fraction | None) -> Fraction:
        if rate:
            return frame / rate
        if self._fps and (self._own_rate or not self._edges):
            return frame / Fraction(str(self._fps))
        if not video_exists(self._video):
            raise InputError(
                f"{self._listed} counts frames, and {self._video} isn't here to time them by; give "
                "the frame rate with --fps"
            )
        if self._own_rate:
            note_once(
                f"{self._listed}: frames are timed at each video's own rate; if the project's "
                "frameRate is another (Label Studio's default is 24), give it with --fps"
            )
        return frame_time(self._edges, frame) if self._edges else Fraction(frame)
