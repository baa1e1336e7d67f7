"""CVAT's export "CVAT for video 1.1", of a job, a task or a project."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from cabinbench.core.data.annotations import (
    Annotations,
    Mark,
    MarkedVideo,
    frames_between,
    usual_split,
)
from cabinbench.core.data.clip_lists import ListFile
from cabinbench.core.errors import InputError, cause_of


class _Task(NamedTuple):
    video: MarkedVideo
    step: int
    """Only every `step`th frame was shown."""
    offset: int
    """A project numbers frames on from one task to the next, within each subset."""


def read_cvat(file: ListFile) -> Annotations | None:
    """An incident lasts while its track is not `outside`."""
    if not (file.text and re.match(r"\s*<", file.text) and "<annotations" in file.text):
        return None
    if "<!DOCTYPE" in file.text:  # its entities could fill the memory
        raise InputError(f"{file.path} has a DOCTYPE, which CVAT doesn't write; remove it")
    try:
        root = ElementTree.fromstring(file.text.lstrip())
    except ElementTree.ParseError as error:
        raise InputError(f"{file.path} isn't valid XML: {cause_of(error)}") from None
    if root.find("image") is not None:
        raise InputError(f"{file.path} is 'CVAT for images'; export it as 'CVAT for video 1.1'")
    tasks = _tasks(root, file)
    for track in root.iterfind("track"):
        place = f"{file.path}, track {track.get('id')}"
        task = tasks.get(track.get("task_id", "") if len(tasks) > 1 else min(tasks))
        if task is None:
            raise InputError(f"{place}: its task_id isn't among the project's tasks")
        for first, after in _runs(track, task.step, place):
            times = frames_between(first - task.offset, after - task.offset, place)
            task.video.marks.append(Mark(place, track.get("label", ""), times))
    return Annotations([task.video for task in tasks.values()])


def _tasks(root: Element, file: ListFile) -> dict[str, _Task]:
    """By their ids. A job's export names no video, so the XML file's own name stands in."""
    tasks, offsets = {}, dict[str, int]()
    found = root.findall("meta//task") or root.findall("meta/job") or [Element("task")]
    for number, task in enumerate(found):
        key, subset = task.findtext("id") or str(number), task.findtext("subset") or ""
        place = f"{file.path}, {task.tag} {key}"
        names = task.findtext("source"), root.findtext("meta/source"), task.findtext("name")
        name = next(filter(None, names), file.path.stem).strip()
        video = MarkedVideo(place, name, split=usual_split(subset).replace("default", ""))
        step = re.search(r"step\s*=\s*([1-9]\d{0,8})", task.findtext("frame_filter") or "")
        tasks[key] = _Task(video, int(step[1]) if step else 1, offsets.get(subset, 0))
        first = _whole(task.findtext("start_frame") or "0", place)
        if stop := task.findtext("stop_frame"):
            video.watched = frames_between(first, _whole(stop, place) + tasks[key].step, place)
        size = _whole(task.findtext("size") or "0", place)
        offsets[subset] = tasks[key].offset + first + tasks[key].step * size
    return tasks


def _runs(track: Element, step: int, place: str) -> Iterator[tuple[int, int]]:
    """Each run of frames in which the track is present: the first, and the one after the last."""
    shapes = [shape for shape in track if shape.tag != "attribute"]
    states = sorted((_whole(shape.get("frame", ""), place), _is_outside(shape)) for shape in shapes)
    first = None
    for frame, outside in states:
        if first is None and not outside:
            first = frame
        elif first is not None and outside:
            yield first, frame
            first = None
    if first is not None:
        yield first, states[-1][0] + step


def _is_outside(shape: Element) -> bool:
    """A skeleton is outside if all its points are."""
    flags = [part.get("outside") for part in shape.iter() if "outside" in part.attrib]
    return bool(flags) and all(flag in ("1", "true", "True") for flag in flags)


def _whole(text: str, place: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,12}\s*", text):
        raise InputError(f"{place}: '{text[:40]}' isn't a frame's number")
    return int(text)
