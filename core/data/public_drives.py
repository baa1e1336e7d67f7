"""The annotations of ActivityNet, UCF-Crime and Drive&Act, as they are published."""

import re
from collections import defaultdict

from pydantic import Field

from cabinbench.core.data.annotations import (
    Annotations,
    ForeignJson,
    Mark,
    MarkedVideo,
    frames_between,
    json_of,
    seconds_between,
    split_named_by,
    usual_split,
)
from cabinbench.core.data.clip_lists import ListFile
from cabinbench.core.data.columns import find_column, note_once
from cabinbench.core.data.tables import read_table
from cabinbench.core.data.time_columns import find_timing, read_intervals
from cabinbench.core.errors import InputError
from cabinbench.core.settings import validate
from cabinbench.core.text import counted, letters_of

# A video, its class, and pairs of frames. Some copies add the video's length in frames.
_CRIME_LINE = re.compile(r"(\S.*?)\s+([^\s\d-]\S*)((?:\s+-?[0-9]{1,12}){4,})")
_DRIVE_AND_ACT = ("participantid", "fileid", "annotationid", "activity")


class _Segment(ForeignJson):
    label: str = Field(description="the name of its class")
    segment: tuple[float, float] = Field(description="its start and end in seconds")


class _Video(ForeignJson):
    subset: str = ""
    annotations: tuple[_Segment, ...] = ()


def read_activitynet(file: ListFile) -> Annotations | None:
    """ActivityNet keeps the annotations of its `testing` videos secret, so those aren't quiet."""
    data = json_of(file)
    if not (isinstance(data, dict) and isinstance(data.get("database"), dict)):
        return None
    videos = []
    for name, written in data["database"].items():
        place = f"{file.path}, video {name}"
        video = validate(_Video, written, where=place)
        marks = [
            Mark(place, a.label, seconds_between(*a.segment, place)) for a in video.annotations
        ]
        videos.append(MarkedVideo(place, name, marks, split=usual_split(video.subset)))
    tests = [video for video in videos if video.split == "test"]
    if tests and not any(video.marks for video in tests):
        left_out = counted(len(tests), "testing video")
        note_once(f"{file.path}: left out {left_out}, as their annotations seem to be withheld")
        videos = [video for video in videos if video.split != "test"]
    return Annotations(videos)


def read_ucf_crime(file: ListFile) -> Annotations | None:
    """Lines such as `Arson011_x264.mp4  Arson  150  420  -1  -1`, where -1 fills an unused pair."""
    head = [line.strip() for line in (file.text or "")[:5000].split("\n") if line.strip()][:2]
    if not any(map(_CRIME_LINE.fullmatch, head)):
        return None
    has_title = not (_CRIME_LINE.fullmatch(head[0]) or re.search(r"\.\w+\s.*\d", head[0]))
    videos = []
    for place, line in file.lines()[has_title:]:
        if not (found := _CRIME_LINE.fullmatch(line[:5000])):
            raise InputError(f"{place}: give a video, its class, and four frame numbers or -1")
        numbers = list(map(int, found[3].split()))
        pairs = [
            pair for pair in zip(numbers[::2], numbers[1::2], strict=False) if pair != (-1, -1)
        ]
        if not pairs and found[2].casefold() != "normal":
            note_once(f"{place}: it has a class, but no frames, so it counts as quiet")
        marks = [Mark(place, found[2], frames_between(*pair, place)) for pair in pairs]
        videos.append(MarkedVideo(place, found[1], marks))
    return Annotations(videos, all_alarming=True)


def read_drive_and_act(file: ListFile) -> Annotations | None:
    """The chunks of one annotation are joined, and a participant's drives are one group."""
    needed = {*_DRIVE_AND_ACT, "framestart", "frameend"}
    table = read_table(file.path, lambda names: needed <= {*map(letters_of, names)}, text=file.text)
    if table is None:
        return None
    columns = [find_column(table, [name]) or "" for name in _DRIVE_AND_ACT]
    intervals = read_intervals(table, find_timing(table, exclude=columns), in_video=True)
    videos: dict[str, MarkedVideo] = {}
    chunks = defaultdict(list)
    for (place, cells), (start, end, _) in zip(table.rows, intervals, strict=True):
        person, name, annotation, label = (cells[column] for column in columns)
        if not (name and label and start and end):
            raise InputError(f"{place}: give a file_id, an activity, a frame_start and a frame_end")
        group, split = person and f"participant {person}", split_named_by(file.path)
        videos.setdefault(name, MarkedVideo(place, name, group=group, split=split))
        chunks[name, annotation, label].append((int(start.value), int(end.value), place))
    for (name, _, label), own in chunks.items():
        videos[name].marks += [
            Mark(place, label, frames_between(first, after, place))
            for first, after, place in _joined(own)
        ]
    view = file.path.absolute().parent  # activities_3s/VIEW, whose videos are in VIEW
    return Annotations(list(videos.values()), folders=(file.path.parent / "../.." / view.name,))


def _joined(chunks: list[tuple[int, int, str]]) -> list[tuple[int, int, str]]:
    joined: list[tuple[int, int, str]] = []
    for first, after, place in sorted(chunks):
        if joined and first <= min(after, joined[-1][1] + 1):
            joined[-1] = joined[-1][0], max(after, joined[-1][1]), joined[-1][2]
        else:
            joined.append((first, after, place))
    return joined
