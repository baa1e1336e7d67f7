"""A video's address: a path, which may end in `#N` to name one of the file's video tracks."""

import os
import re
from pathlib import Path

from cabinbench.core.errors import InputError

_ADDRESS = re.compile(r"(.+)#([0-9]{1,9})", re.DOTALL)


def split_track(path: Path) -> tuple[Path, int | None]:
    """The file, and the track counted from 0. A file that is really named `a#1` is that file."""
    match = _ADDRESS.fullmatch(path.name)
    if match and not os.path.lexists(path) and (file := path.parent / match[1]).is_file():
        return file, int(match[2])
    return path, None


def with_track(path: Path, track: int | None) -> Path:
    """The address of this track. One that names its track, a folder or no file stays as it is."""
    if track is not None and track < 0:
        raise InputError(f"--track counts video tracks from 0, so it can't be {track}")
    if track is None or not path.is_file():
        return path
    number = str(track)
    while os.path.lexists(address := path.with_name(f"{path.name}#{number}")):
        number = f"0{number}"  # another file has that name
    return address


def video_exists(path: Path) -> bool:
    """Whether its file or folder does. Only opening it tells whether it has the track."""
    return split_track(path)[0].exists()
