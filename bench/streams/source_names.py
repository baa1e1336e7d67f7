"""Telling whether two logs mean the same camera or drive."""

import glob
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from cabinbench.core.errors import some_of
from cabinbench.core.secrets import redact
from cabinbench.core.text import folded, safe_text


def shown(name: str) -> str:
    """Names are compared whole, since two cameras may differ only in what this hides."""
    return safe_text(redact(name))


def some_shown(names: Iterable[str]) -> str:
    return some_of(map(shown, names))


def same_source(first: str, second: str) -> bool:
    """A file goes by its path, its name or its name less the suffix, with its track or without."""
    first, second = (folded(safe_text(name)).replace("\\", "/") for name in (first, second))
    if "://" in first and "://" in second:
        return _fits(first, second) or _fits(second, first)
    if "***" in first + second and (_fits(first, second) or _fits(second, first)):
        return True
    tracks = [re.search(r"(?<! )#\d+$", name) for name in (first, second)]
    if all(tracks) and len({track[0] for track in tracks if track}) > 1:
        return False
    ours, theirs = (
        PurePosixPath(name.removesuffix(track[0] if track else ""))
        for name, track in zip((first, second), tracks, strict=True)
    )
    folders = zip(ours.parts[-2::-1], theirs.parts[-2::-1], strict=False)
    same_file = ours.name in (theirs.name, theirs.stem) or ours.stem == theirs.name
    return same_file and all(one == other or ".." in (one, other) for one, other in folders)


def _fits(hidden: str, whole: str) -> bool:
    """`***` stands for anything, and neither a login nor the number that `run` adds matters."""
    if all(re.search(r" #\d+$", name) for name in (hidden, whole)):
        return hidden == whole
    hidden, whole = (re.sub(r"(?<=//)[^?]*@| #\d+$", "", name) for name in (hidden, whole))
    return fnmatchcase(whole, glob.escape(hidden).replace("[*][*][*]", "*"))
