"""Telling a bag from other files and folders, and finding the files that it is split into."""

import re
from contextlib import suppress
from pathlib import Path, PurePosixPath

import yaml

from cabinbench.core.errors import UnreadableVideoError, some_of
from cabinbench.core.extras import require

SIGNATURES = {"mcap": b"\x89MCAP0\r\n", "ros1": b"#ROSBAG V", "sqlite": b"SQLite format 3\0"}
ZSTD = b"\x28\xb5\x2f\xfd"
_METADATA, _HEADING = "metadata.yaml", "rosbag2_bagfile_information"
_SPLIT = re.compile(r"(.+?)(?:_(\d+))?\.(?:mcap|db3)(\.zstd)?")


def require_ros_messages(purpose: str) -> None:
    """Call it before importing any other module of this folder."""
    for library in ("mcap", "rosbags"):
        require(library, purpose)


def format_of(file: Path) -> str | None:
    """A key of `SIGNATURES`, `zstd` for a bag that is compressed as a whole, or None."""
    head = _head_of(file)
    if head.startswith(ZSTD) and _SPLIT.fullmatch(file.name):
        return "zstd"
    return next((name for name, start in SIGNATURES.items() if head.startswith(start)), None)


def is_bag(path: Path) -> bool:
    """Whether it is a bag's file, or a rosbag2 folder. One that crashed has no `metadata.yaml`."""
    if not path.is_dir():
        return path.is_file() and format_of(path) is not None
    return _has_metadata(path) or any(stem == path.resolve().name for stem, _ in _splits_in(path))


def files_of(bag: Path) -> list[Path]:
    """A bag's files, in the order in which they were recorded."""
    if not bag.is_dir():
        return [bag]
    found = _splits_in(bag)
    # Old versions put the folder's name before each file's.
    listed = [bag / PurePosixPath(name).name for name in _listed_files(bag)]
    if missing := [file.name for file in listed if not file.is_file()]:
        raise UnreadableVideoError(f"{bag} lacks its files {some_of(missing)}")
    name = bag.resolve().name
    own = {number: file for (stem, number), file in found.items() if stem == name}
    if not (listed or own):
        raise UnreadableVideoError(f"{bag} has a {_METADATA} that lists no files; name one of them")
    if not listed and max(own) - min(own) >= len(own):
        raise UnreadableVideoError(f"{bag} lacks a file between its first and its last")
    return listed or [own[number] for number in sorted(own)]


def state_of_files(path: Path) -> object:
    """A key for caches, which changes when the file does, or any file of a bag's folder."""
    states = [file.stat() for file in files_of(path) if file.exists()]
    return tuple((s.st_dev, s.st_ino, s.st_size, s.st_ctime_ns) for s in states)


def _head_of(file: Path, size: int = 16) -> bytes:
    with suppress(OSError), file.open("rb") as opened:
        return opened.read(size)
    return b""


def _has_metadata(folder: Path) -> bool:
    return _HEADING.encode() in _head_of(folder / _METADATA, 4096)


def _listed_files(folder: Path) -> list[str]:
    with suppress(OSError, yaml.YAMLError, LookupError, TypeError):
        metadata = yaml.load((folder / _METADATA).read_bytes(), yaml.BaseLoader)
        return [str(name) for name in metadata[_HEADING]["relative_file_paths"]]
    return []


def _splits_in(folder: Path) -> dict[tuple[str, int], Path]:
    """The files by name and number. A file that was being compressed is there twice."""
    files = sorted(folder.glob("*.mcap*"), reverse=True) + sorted(folder.glob("*.db3*"))[::-1]
    splits = {}
    for file in files:
        if match := _SPLIT.fullmatch(file.name):
            is_whole = file.name.startswith(
                f"{folder.resolve().name}."
            )  # as in drive_7/drive_7.db3
            splits[(folder.resolve().name, 0) if is_whole else (match[1], int(match[2] or 0))] = (
                file
            )
    return splits
