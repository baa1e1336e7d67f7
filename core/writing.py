"""Writing files and folders so that they appear whole and replace nothing of the user's."""

import filecmp
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from cabinbench.core.errors import InputError
from cabinbench.core.hashes import hash_json

_DRAFT, _LOCK = ".draft-", ".cabinbench-lock"


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` if the block ends well."""
    draft = _draft_in(path.parent)
    try:
        yield draft
        with draft.open("ab") as written:  # or a power cut could leave the new name empty
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    write_lines(path, [text])


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with (
        whole_file(path) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace") as file,
    ):
        file.writelines(lines)


@contextmanager
def only_writer(folder: Path) -> Iterator[None]:
    """Lock a folder against other commands, and remove the drafts that a killed one left in it."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK).acquire(timeout=0)
    except Timeout:
        raise InputError(f"another command is writing to {folder}; wait for it to end") from None
    with lock:
        for draft in filter(Path.is_file, folder.rglob(f"{_DRAFT}*")):
            draft.unlink()
        yield


def check_new(path: Path, option: str) -> None:
    if path.exists() or path.is_symlink():
        raise InputError(f"{path} exists, and is never overwritten; give {option} a new file")


def holds_mark(path: Path, mark: str) -> bool:
    """Whether it is a file that is empty, or begins as one of ours does, and so may be replaced."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(4096)
    return not start or mark.encode() in start


def check_writable(path: Path) -> None:
    """Raise now if `path` can't be written, and not when a long job is done."""
    draft = _draft_in(path.parent)
    draft.touch()
    draft.unlink()


def check_free(folder: Path, *, marker: str, what: str) -> None:
    """Refuse a place that is in use, unless its `marker` file shows that it holds a `what`."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; give --out a new or empty folder")
    names = (item.name for item in folder.iterdir()) if folder.is_dir() else ()
    if any(not n.startswith((_DRAFT, _LOCK)) for n in names) and not (folder / marker).is_file():
        raise InputError(f"{folder} holds files that aren't a {what}; give --out a new folder")


@contextmanager
def whole_folder(folder: Path, *, what: str) -> Iterator[Path]:
    """Yield a temporary folder whose files go to `folder` if the block ends well.

    A file that is already there must be the same, or nothing is written.
    """
    target = folder.resolve()
    draft = _draft_in(target if target.is_dir() else target.parent)
    draft.mkdir()
    try:
        yield draft
        if not target.exists():
            draft.rename(target)
            return
        names = [file.relative_to(draft) for file in sorted(draft.rglob("*")) if file.is_file()]
        for name in names:
            if (target / name).exists() and not filecmp.cmp(draft / name, target / name, False):
                raise InputError(
                    f"{folder} holds another {what} ({name} differs); give --out a new folder"
                )
        for name in names:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).replace(target / name)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def safe_name(text: str, identity: str) -> str:
    """A file name that is readable, valid on any system, and different for each `identity`."""
    readable = re.sub(r"[^A-Za-z0-9]+", "-", text).strip("-")[:48] or "clip"
    return f"{readable}-{hash_json(identity)[:10]}"


def _draft_in(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{_DRAFT}{uuid.uuid4().hex}"
