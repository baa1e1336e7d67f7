"""What lists of clips and of drives share: choosing a split, and videos that are missing."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

from cabinbench.core.errors import InputError, some_of, suggest
from cabinbench.core.options import DataOptions
from cabinbench.core.text import letters_of
from cabinbench.core.tracks import video_exists

_log = logging.getLogger(__name__)


class InSplit(Protocol):
    @property
    def place(self) -> str: ...

    @property
    def split(self) -> str: ...


Listed = TypeVar("Listed", bound=InSplit)


def in_split(rows: Sequence[Listed], split: str | None, data: Path) -> list[Listed]:
    if split is None or not rows:
        return list(rows)
    present = sorted({row.split for row in rows} - {""})
    if not present:
        raise InputError(f"{data} has no 'split' column; leave out --split")
    if split.casefold() not in present:
        raise InputError(f"{data} has no split '{split}'; {suggest(split, present)}")
    for row in rows:
        if row.split != split.casefold() and letters_of(row.split) == letters_of(split):
            raise InputError(f"{row.place}: is the split '{row.split}' meant to be '{split}'?")
    return [row for row in rows if row.split == split.casefold()]


def skip_missing(
    files: Mapping[str, Path],
    data: Path,
    folder: Path,
    options: DataOptions,
    on_missing: Callable[[list[str]], None] | None,
) -> set[str]:
    """The names of the files that don't exist, which go to `on_missing` or else to the log.

    It raises unless the options skip them and some videos are left.
    """
    missing = [name for name, file in files.items() if not video_exists(file)]
    some_left = len(missing) < len(files)
    if missing and not (some_left and options.get("skip_missing")):
        mend = "; add --skip-missing to go on without them" if some_left else ""
        raise InputError(
            f"{data}: {len(missing)} of {len(files)} files are missing (paths are relative to "
            f"{folder}): {some_of(missing)}{mend}"
        )
    if missing and on_missing:
        on_missing(missing)
    elif missing:
        _log.warning(
            "%s: missing videos left out: %d (%s)", data, len(missing), some_of(missing, 3)
        )
    return set(missing)
