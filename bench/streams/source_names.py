"""Telling whether two logs mean the same camera or drive."""

import glob
import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from cabinbench.core.errors import some_of
from cabinbench.core.secrets import redact
from cabinbench.core.text import folded, safe_text


def shown(name: str) -> str:
    """A name that is safe to print. Compare whole names: two may differ only in what this hides."""
    return safe_text(redact(name))


def some_shown(names: Iterable[str]) -> str:
    return some_of(map(shown, names))


def matching_sources(name: str, sources: Collection[str]) -> list[str]:
    """The source with exactly this name, or else all those that the name may mean."""
    return [name] if name in sources else [each for each in sources if same_source(name, each)]


def same_source(first: str, second: str) -> bool:
    """Whether two names may mean one source.

    A file goes by its path, its name, or its name less the suffix, with or without its track or
    topic.
    """
    first, second = (folded(safe_text(name)).replace("\\", "/") for name in (first, second))
    if "://" in first and "://" in second:
        return _fits(first, second) or _fits(second, first)
    if "***" in first + second and (_fits(first, second) or _fits(second, first)):
        return True
    tracks = [re.search(r"(?<! )#(\d+|/[\w/]+)$", name) for name in (first, second)]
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
    """Whether a redacted name fits a whole one, with `***` standing for anything.

    A login doesn't matter, and nor does the number that `run` adds, unless both names have one.
    """
    if all(re.search(r" #\d+$", name) for name in (hidden, whole)):
        return hidden == whole
    hidden, whole = (re.sub(r"(?<=//)[^?]*@| #\d+$", "", name) for name in (hidden, whole))
    return fnmatchcase(whole, glob.escape(hidden).replace("[*][*][*]", "*"))
