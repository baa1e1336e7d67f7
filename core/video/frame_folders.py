"""A folder of pictures as a video: which of them are its frames, and in what order."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import lru_cache, partial
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image as Pillow
from PIL import ImageOps

from cabinbench.core.errors import InputError, UnreadableVideoError, cause_of, some_of
from cabinbench.core.protocols import Image
from cabinbench.core.video.timeline import MAX_FRAME_PIXELS, LazyPicture, Timeline

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})

# A time is one number however it is punctuated, along with any fraction or count that ends it.
_TIME = r"\d{8}[T _-]?\d{6}|(?:\d{4}[-_.]?\d\d[-_.]?\d\d[T _-])?\d\d?[-_:.h]\d\d[-_:.m]\d\d|\d{10}"
_NUMBER = re.compile(rf"((?:{_TIME})(?:[-_.s]\d+)?(?!\d)|\d+(?:\.\d+)?)")
_NAMES_A_SOURCE = re.compile(r"(cam|camera|ch|channel|clip|seq|vid|video|view)[-_ ]?$", re.I)
_NOT_FOOTAGE = re.compile(
    r"(?<![a-z])(flow|depth|mask|thumb(nail)?s?|cover|poster|preview)(?![a-z])|^[xyuv]_", re.I
)
_MOST_CAMERAS = 8


class FrameFolder(NamedTuple):
    """The `VideoReader` of a folder of pictures."""

    path: Path

    def timeline(self) -> Timeline:
        names = frame_names(self.path)
        if not names:
            raise UnreadableVideoError(
                f"{self.path} is not a video: it is a folder with no pictures"
            )
        height, width, _ = _read_image(self.path / names[0]).shape
        return Timeline(len(names), width, height, None)

    def has_timestamps(self) -> bool:
        frame_names(self.path)  # raises if the folder is ambiguous
        return False

    def pictures_from(self, timeline: Timeline, first: int) -> Iterator[LazyPicture]:
        return (partial(_read_image, self.path / name) for name in frame_names(self.path)[first:])


def _read_image(path: Path) -> Image:
    try:
        with Pillow.open(path) as stored:
            if stored.width * stored.height > MAX_FRAME_PIXELS:
                raise UnreadableVideoError(f"{path} is over the limit of 8192 x 8192")
            upright = ImageOps.exif_transpose(stored) or stored
            if upright.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it
                upright = Pillow.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
            return np.asarray(upright.convert("RGB"))
    except (OSError, Pillow.DecompressionBombError) as error:
        raise UnreadableVideoError(f"{path} is not a readable picture: {cause_of(error)}") from None


class _Name(NamedTuple):
    """A picture's file name, cut at its numbers."""

    whole: str
    texts: tuple[str, ...]
    """What stands before, between and after its numbers."""
    numbers: tuple[str, ...]


def frame_files(folder: Path) -> list[Path]:
    """All of a folder's pictures, whether or not they are one video."""
    return [folder / name for name in _pictures_in(folder)]


def frame_names(folder: Path) -> tuple[str, ...]:
    """The one series of pictures that is the video, in order. It raises if there are several."""
    series = _videos_among(_pictures_in(folder))
    if len(series) > 1:
        listed = some_of(f"{names[0]!r} to {names[-1]!r} ({len(names)})" for names in series)
        raise InputError(
            f"{folder} holds {len(series)} series of pictures: {listed}; "
            "put the video's frames in a folder of their own"
        )
    return series[0] if series else ()


def _pictures_in(folder: Path) -> tuple[str, ...]:
    names, suffixes = os.listdir(folder), tuple(IMAGE_SUFFIXES)  # noqa: PTH208 (a Path each is slow)
    return tuple(name for name in names if name.lower().endswith(suffixes) and name[0] != ".")


@lru_cache(maxsize=8)
def _videos_among(pictures: tuple[str, ...]) -> list[tuple[str, ...]]:
    """Each series of names that may be the video, without strays and without masks or flow."""
    names = [_parse(name) for name in _in_order(pictures)]
    families = _grouped(names, lambda name: (name.texts[0], _is_not_footage(name)))
    series = [members for family in families for members in _series_in(family)]
    long = [members for members in series if len(members) > 1]
    if not long:  # such as a.jpg, b.jpg and c.jpg
        series = [names] if names else []
    elif len(series) - len(long) <= max(map(len, long)):  # the single ones are strays
        series = long
    footage = [members for members in series if not _is_not_footage(members[0])] or series
    return [tuple(name.whole for name in members) for members in footage]


def _in_order(names: tuple[str, ...]) -> list[str]:
    """2.jpg comes before 10.jpg, and 1.25.jpg before 1.5.jpg unless there is such as 1.10.jpg."""
    counts = any(re.search(r"\d\.\d+0(?!\d)", name) for name in names)
    number = re.compile(r"(\d+)()" if counts else r"(\d+)(?:\.(\d+))?")

    def padded(match: re.Match[str]) -> str:
        return match[1].zfill(30) + (match[2] or "").ljust(30, "0")

    return sorted(names, key=lambda name: (number.sub(padded, name), name))


def _parse(name: str) -> _Name:
    parts = _NUMBER.split(name.lower().replace(".jpeg", ".jpg"))
    return _Name(name, tuple(parts[::2]), tuple(parts[1::2]))


def _is_not_footage(name: _Name) -> bool:
    return bool(_NOT_FOOTAGE.search(name.whole))


def _series_in(family: list[_Name]) -> list[list[_Name]]:
    """Names that begin alike are one series if they count on, as 1_calm, 2_calm and 3_fight do."""
    alike = _grouped(family, lambda name: name.texts)
    series = [members for names in alike for members in _by_camera(names)]
    counters = zip(*(name.numbers for name in family), strict=False)
    counter = next((numbers for numbers in counters if len(set(numbers)) > 1), ())
    place = {name: n for n, members in enumerate(series) if len(members) > 2 for name in members}
    turns = len(list(groupby(place[name] for name in family if name in place)))
    takes_turns = turns > max(len(series), len(family) / 3)  # as two cameras do
    return [family] if len(set(counter)) == len(family) and not takes_turns else series


def _by_camera(names: list[_Name]) -> list[list[_Name]]:
    """Part names that differ only in their numbers by camera, as cam0_1 and cam0_2 from cam1_1."""
    columns = list(zip(*(name.numbers for name in names), strict=True))
    varying = [index for index, column in enumerate(columns) if len(set(column)) > 1]

    def is_camera(index: int) -> bool:
        values = set(columns[index])
        if _NAMES_A_SOURCE.search(names[0].texts[index]) and max(map(len, values)) < 8:
            return len(values) < len(names)
        is_small = all(value.isdigit() and int(value) <= _MOST_CAMERAS for value in values)
        return is_small and len(values) <= len(names) // 2

    cameras = [index for index in varying if is_camera(index)]
    if cameras == varying:  # a few frames from each: the last number counts them
        cameras = cameras[:-1]
    series = _grouped(names, lambda name: tuple(name.numbers[index] for index in cameras))
    counters = [index for index in varying if index not in cameras]

    def count(name: _Name) -> list[str]:
        return [name.numbers[index].zfill(30) for index in counters]

    is_in_parts = all(count(part[-1]) < count(after[0]) for part, after in pairwise(series))
    return [names] if is_in_parts else series


def _grouped(names: Iterable[_Name], key: Callable[[_Name], Hashable]) -> list[list[_Name]]:
    groups = defaultdict(list)
    for name in names:
        groups[key(name)].append(name)
    return list(groups.values())
