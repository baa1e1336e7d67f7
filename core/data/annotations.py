"""What a list of drives says, before its videos are found and its frame numbers are timed.

Each form of list has a function that takes a `ListFile`, and returns `Annotations` or, if the file
isn't in its form, None. `drive_lists.EXPORT_READERS` tries them in turn.
"""

import json
import re
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict

from cabinbench.core.data.clip_lists import ListFile
from cabinbench.core.data.time_columns import Interval
from cabinbench.core.data.times import FRAMES, RELATIVE, Time
from cabinbench.core.errors import InputError, cause_of
from cabinbench.core.text import folded

_SPLITS = {"training": "train", "validation": "val", "valid": "val", "testing": "test"}


class Mark(NamedTuple):
    """One incident as it is written. With no times at all, it fills the video."""

    place: str
    label: str
    times: Interval


@dataclass
class MarkedVideo:
    place: str
    name: str
    """A path or a name, which may lack its suffix."""
    marks: list[Mark] = field(default_factory=list)
    group: str = ""
    split: str = ""
    watched: Interval | None = None
    """The part that was annotated, where the list says so."""
    rate: Fraction | None = None
    """The rate at which the tool counted its frames, if the list shows it."""
    columns: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Annotations:
    videos: list[MarkedVideo]
    has_paths: bool = False
    """Whether the names are paths from the list's folder. Otherwise the videos are looked for."""
    folders: tuple[Path, ...] = ()
    """Where the data set keeps its videos, besides the usual places."""
    all_alarming: bool = False
    """Whether its labels are all kinds of one thing to be alarmed at."""
    own_rate: bool = False
    """Whether the tool counts frames at a rate that is set in it, as Label Studio does."""
    groups_in_doubt: bool = False


class ForeignJson(BaseModel):
    """A part of another program's file. Keys that aren't needed are ignored."""

    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)


def frames_between(first: int, after_last: int, place: str) -> Interval:
    """Frames counted from 0."""
    return _between(Time(Fraction(first), FRAMES), Time(Fraction(after_last), FRAMES), place)


def seconds_between(start: float, end: float, place: str) -> Interval:
    return _between(Time(Fraction(str(start)), RELATIVE), Time(Fraction(str(end)), RELATIVE), place)


def _between(start: Time, end: Time, place: str) -> Interval:
    if not 0 <= start.value <= end.value:
        raise InputError(f"{place}: it ends before it starts, or starts before the video does")
    return Interval(start, end, None)


def usual_split(name: str) -> str:
    """`train`, `val` or `test` for the longer words that data sets use."""
    return _SPLITS.get(folded(name), folded(name))


def split_named_by(file: Path) -> str:
    """`val` for `midlevel.split_0.val.csv`, and "" if the file's name has no such word."""
    words = map(usual_split, reversed(re.findall(r"[A-Za-z]+", file.stem)))
    return next((word for word in words if word in _SPLITS.values()), "")


def json_of(file: ListFile) -> Any:
    """The file's one JSON value, or None if it is something else, such as JSON lines."""
    if not (file.text and re.match(r"\s*[\[{]", file.text)):
        return None
    try:
        return json.loads(file.text)
    except (ValueError, RecursionError) as error:
        if file.path.suffix.lower() == ".json" and not str(error).startswith("Extra data"):
            raise InputError(f"{file.path} isn't valid JSON: {cause_of(error)}") from None
        return None
