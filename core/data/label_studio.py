"""Label Studio's exports, JSON and JSON-MIN, of spans marked on a video's timeline."""

import re
from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from pydantic import Field

from cabinbench.core.data.annotations import (
    Annotations,
    ForeignJson,
    Mark,
    MarkedVideo,
    frames_between,
    json_of,
    seconds_between,
)
from cabinbench.core.data.clip_lists import COMMON_VIDEOS, ListFile
from cabinbench.core.data.columns import note_once
from cabinbench.core.data.time_columns import Interval
from cabinbench.core.data.times import Time
from cabinbench.core.errors import InputError, some_of
from cabinbench.core.settings import validate
from cabinbench.core.text import counted, letters_of

_UPLOAD = re.compile(r".*\bupload/(?:\d+/)?(?:[0-9a-f]{8}-)?([^/]+)")


class _Frames(ForeignJson):
    start: int = Field(description="a frame's number")
    end: int = Field(description="a frame's number")


class _Region(ForeignJson):
    """`TimelineLabels` gives frames, `Labels` on the sound track seconds, and a box the rate."""

    ranges: tuple[_Frames, ...] = ()
    timelinelabels: tuple[str, ...] = ()
    start: float | None = None
    end: float | None = None
    labels: tuple[str, ...] = ()
    frames: float | None = Field(default=None, alias="framesCount")
    duration: float | None = None


class _Result(ForeignJson):
    value: _Region = _Region()


class _Annotation(ForeignJson):
    result: tuple[_Result, ...] = ()
    was_cancelled: bool = False
    ground_truth: bool = False


class _Task(ForeignJson):
    data: dict[str, Any]
    annotations: tuple[_Annotation, ...] = ()


def read_label_studio(file: ListFile) -> Annotations | None:
    """A task that nobody has finished is left out: nothing says that its video is quiet."""
    rows = json_of(file)
    rows = [rows] if isinstance(rows, dict) else rows  # cloud storage has a file for each task
    if not (isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows)):
        return None
    if "annotator" in rows[0] and "annotation_id" in rows[0]:
        rows = _tasks_from_min(rows)
    elif not {"data", "annotations"} <= rows[0].keys():
        return None
    videos, unfinished, has_regions = [], [], False
    for number, row in enumerate(rows, start=1):
        place = f"{file.path}, task {row.get('id', number)}"
        task = validate(_Task, row, where=place)
        name = _video_name(task.data, place)
        done = [each for each in task.annotations if not each.was_cancelled]
        done = [each for each in done if each.ground_truth] or done
        if not done:
            unfinished.append(name)
            continue
        regions = [result.value for each in done for result in each.result]
        has_regions = has_regions or bool(regions)
        opinions = [[*_marks(each, place)] for each in done]
        if done[1:]:
            note_once(f"{file.path}: an incident is what at least half of a task's annotators mark")
        marks = _agreed(opinions, place) if done[1:] else opinions[0]
        videos.append(MarkedVideo(place, name, marks, rate=_rate(task.data, regions, place)))
    if has_regions and not any(video.marks for video in videos):
        raise InputError(f"{file.path} has annotations, but no spans of time; use TimelineLabels")
    if unfinished:
        tasks = counted(len(unfinished), "task")
        note_once(f"{file.path}: left out {tasks} with no annotation ({some_of(unfinished, 3)})")
    return Annotations(videos, own_rate=True)


def _tasks_from_min(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """JSON-MIN has a row for each annotation, with its regions beside the task's data."""
    tasks: dict[str, dict[str, Any]] = {}
    for number, row in enumerate(rows, start=1):
        name = str(row.get("id", number))
        task = tasks.setdefault(name, {"id": name, "data": row, "annotations": []})
        values = [value for each in row.values() if isinstance(each, list) for value in each]
        if row.get("annotation_id"):
            result = [{"value": value} for value in values if isinstance(value, dict)]
            task["annotations"].append({"result": result})
    return list(tasks.values())


def _video_name(data: dict[str, Any], place: str) -> str:
    names = {key: _name_in(value) for key, value in data.items() if isinstance(value, str)}
    named = [names[key] for key in ("video", "video_url") if key in names][:1]
    videos = {
        name for name in names.values() if PurePosixPath(name).suffix.lower() in COMMON_VIDEOS
    }
    if len(found := named or list(videos)) != 1:
        raise InputError(
            f"{place}: its data names no video, or several; call the right one 'video'"
        )
    return found[0]


def _name_in(address: str) -> str:
    """The path, less the server and the 8 characters that an upload puts before a file's name."""
    if "://" not in address and not address.startswith("/data/"):
        return address
    try:
        parts = urlsplit(address)
    except ValueError:
        return ""
    if "local-files" in parts.path:
        return parse_qs(parts.query.replace("+", "%2B")).get("d", [""])[0]
    path = unquote(parts.path)
    return upload[1] if (upload := _UPLOAD.fullmatch(path)) else path.lstrip("/")


def _marks(annotation: _Annotation, place: str) -> Iterator[Mark]:
    for region in (result.value for result in annotation.result):
        for span in region.ranges:  # from 1, with the end; the timeline's left edge gives 0
            times = frames_between(span.start - (span.start > 0), span.end, place)
            yield from (Mark(place, label, times) for label in region.timelinelabels or [""])
        if region.start is not None and region.end is not None:
            times = seconds_between(region.start, region.end, place)
            yield from (Mark(place, label, times) for label in region.labels or [""])


def _agreed(opinions: list[list[Mark]], place: str) -> list[Mark]:
    """For each label, the time that at least half of the annotators marked."""
    spans: dict[tuple[str, str], list[tuple[int, Time, Time]]] = defaultdict(list)
    for annotator, marks in enumerate(opinions):
        for _, label, (start, end, _) in marks:
            if start and end:
                spans[label, start.base].append((annotator, start, end))
    agreed: list[Mark] = []
    for (label, _), own in spans.items():
        kept: list[list[Time]] = []
        for start, end in pairwise(sorted({time for span in own for time in span[1:]})):
            votes = {who for who, first, last in own if first <= start and end <= last}
            if 2 * len(votes) < len(opinions):
                continue
            if kept and kept[-1][1] == start:
                kept[-1][1] = end
            else:
                kept.append([start, end])
        agreed += [Mark(place, label, Interval(start, end, None)) for start, end in kept]
    return agreed


def _rate(data: dict[str, Any], regions: list[_Region], place: str) -> Fraction | None:
    """The project's `frameRate`, if the task shows it."""
    for region in regions:
        if region.frames and region.duration and min(region.frames, region.duration) > 0:
            return Fraction(str(region.frames)) / Fraction(str(region.duration))
    for key, value in data.items():
        if letters_of(key) in ("fps", "framerate") and value:
            if not re.fullmatch(r"[1-9]\d{0,5}(\.\d{1,20}|/[1-9]\d{0,5})?", str(value)):
                raise InputError(f"{place}: '{key}' isn't a frame rate; give a number, such as 30")
            return Fraction(str(value))
    return None
