"""A video's address: a path, which may end in `#N` for a video track or `#/TOPIC` for a bag's."""

import os
import re
from pathlib import Path

from cabinbench.core.bags.files import is_bag
from cabinbench.core.errors import InputError

Track = int | str
"""A video track, counted from 0, or a bag's topic with its first slash."""

_NUMBERED = re.compile(r"(.*)#([0-9]{1,9})", re.DOTALL)
_BEFORE_TOPIC = re.compile(r"#(?=[^#]+\Z)")


def split_track(path: Path) -> tuple[Path, Track | None]:
    """The file or bag, and its track. A file that is really named `a#1` is that file."""
    text = path.as_posix()
    if "#" not in text or os.path.lexists(path):
        return path, None
    if match := _NUMBERED.fullmatch(path.name):
        if _has_tracks(file := path.parent / match[1]):
            return file, int(match[2])
    elif (match := _BEFORE_TOPIC.search(text)) and is_bag(bag := Path(text[: match.start()])):
        return bag, "/" + text[match.end() :].lstrip("/")
    return path, None


def with_track(path: Path, track: int | None) -> Path:
    """The address of this track. One that names its track, or has none, stays as it is."""
    if track is not None and track < 0:
        raise InputError(f"--track counts video tracks from 0, so it can't be {track}")
    if track is None or not _has_tracks(path):
        return path
    number = str(track)
    while os.path.lexists(address := path.with_name(f"{path.name}#{number}")):
        number = f"0{number}"  # another file has that name
    return address


def video_exists(path: Path) -> bool:
    """Whether its file or folder does. Only opening it tells whether it has the track."""
    return split_track(path)[0].exists()


def names_a_bag(path: Path) -> bool:
    """Whether the address is a bag, or one of a bag's topics."""
    return is_bag(split_track(path)[0])


def _has_tracks(path: Path) -> bool:
    return path.is_file() or is_bag(path)
