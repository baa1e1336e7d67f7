"""Finding the videos that an annotation tool or a data set names without saying where they are."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from operator import eq
from pathlib import Path, PurePosixPath

from cabinbench.core.data.clip_lists import COMMON_VIDEOS
from cabinbench.core.errors import InputError, some_of
from cabinbench.core.reading import local_path
from cabinbench.core.text import folded
from cabinbench.core.tracks import split_track, video_exists

_DEPTH = 4


class VideoFinder:
    """Looks in the list's folder and below it, and in `videos` and `more` folders beside it."""

    def __init__(self, folder: Path, more: Sequence[Path] = ()) -> None:
        self._folder = folder
        self._roots = [folder, folder / "../videos", folder / "../Videos", *more]

    def find(self, name: str, place: str) -> Path | None:
        """Of several files with the name, that whose folders match it furthest."""
        for folder in (self._folder, self._folder / ".."):
            if video_exists(file := local_path(folder, name)):
                return file
        files = self._by_name.get(_key(PurePosixPath(name.replace("\\", "/")).name), {}).values()
        fits = {file: _folders_in_common(name, file) for file in files}
        best = [file for file, fit in fits.items() if fit == max(fits.values())]
        if best[1:]:
            raise InputError(
                f"{place}: '{name}' may be {some_of(map(str, best))}; give its folder in the "
                "list, or move the others away"
            )
        return best[0] if best else None

    @cached_property
    def _by_name(self) -> dict[str, dict[str, Path]]:
        found: dict[str, dict[str, Path]] = defaultdict(dict)
        files = [file for root in self._roots for file in _files_under(root, _DEPTH)]
        for file in files:
            for key in _keys_of(file):
                found[key].setdefault(os.path.realpath(file), file)
        for file in _files_under(self._folder / "..", 0):
            for key in _keys_of(file):
                found.setdefault(key, {"": file})
        return found


def best_names_for(video: Path, names: Sequence[str]) -> set[str]:
    """Those of a list's names that fit this video best."""
    file = split_track(video)[0]
    last_parts = {name: re.sub(r".*[/\\]|#\d+$", "", name) for name in names}
    keys = _keys_of(file) | {_key(file.stem)}
    fits = {n: _folders_in_common(n, file) for n, last in last_parts.items() if _key(last) in keys}
    return {name for name, fit in fits.items() if fit == max(fits.values())}


def _keys_of(file: Path) -> set[str]:
    """A video goes by its name, with or without its suffix, ActivityNet's `v_` or the 8 characters
    that Label Studio puts before an upload.
    """
    names = {file.name, file.stem} if file.suffix.lower() in COMMON_VIDEOS else {file.name}
    return {_key(each) for n in names for each in (n, re.sub(r"^(v_|[0-9a-f]{8}-)", "", n))}


def _key(name: str) -> str:
    """An upload turns a name's spaces into underscores."""
    return folded(name).replace(" ", "_")


def _folders_in_common(name: str, file: Path) -> int:
    written = PurePosixPath(name.replace("\\", "/")).parts[-2::-1]
    return len([*takewhile(bool, map(eq, written, file.absolute().parts[-2::-1]))])


def _files_under(root: Path, depth: int) -> Iterator[Path]:
    for folder, folders, names in os.walk(root, followlinks=True):
        is_deepest = len(Path(folder).relative_to(root).parts) >= depth
        folders[:] = [] if is_deepest else sorted(f for f in folders if not f.startswith("."))
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))
