"""A bag of any format as one series of messages, however it is split or compressed."""

import logging
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import zstandard

from cabinbench.core.bags.files import ZSTD, files_of, format_of, state_of_files
from cabinbench.core.bags.mcap_file import McapFile
from cabinbench.core.bags.ros1_file import Ros1File
from cabinbench.core.bags.sqlite_file import SqliteFile
from cabinbench.core.bags.storage import (
    BagFile,
    Channel,
    Contents,
    DamageError,
    Message,
    decompress_part,
)
from cabinbench.core.errors import UnreadableVideoError
from cabinbench.core.text import safe_text

_FORMATS: dict[str, Callable[[Path], BagFile]] = {
    "mcap": McapFile,
    "ros1": Ros1File,
    "sqlite": SqliteFile,
}
_FILE_SPAN = 1 << 48  # positions in one file; the next file's follow


@dataclass(frozen=True)
class Bag:
    path: Path
    files: dict[Path, Contents]

    @property
    def is_cut_off(self) -> bool:
        return any(contents.is_cut_off for contents in self.files.values())

    def channels(self, *, used: bool = False) -> list[Channel]:
        """All its channels, or only those that have messages."""
        found = (
            channel
            for contents in self.files.values()
            for number, channel in contents.channels.items()
            if not used or number in contents.used
        )
        return list(dict.fromkeys(found))

    def messages(self, topics: Collection[str] | None = None, start: int = 0) -> Iterator[Message]:
        """The messages as they were written, from the position `start` of a message's place."""
        for index, (file, contents) in enumerate(self.files.items()):
            origin = index * _FILE_SPAN
            channels = {
                number: channel
                for number, channel in contents.channels.items()
                if number in contents.used and (topics is None or channel.topic in topics)
            }
            if not channels or start >= origin + _FILE_SPAN:
                continue
            with _reading(file, contents.is_cut_off) as opened:
                for message in opened.messages(channels, max(0, start - origin)):
                    data, (position, later) = message.data, message.place
                    if data[:4] == ZSTD and message.channel.encoding == "cdr":
                        data = decompress_part("zstd", data)
                    yield message._replace(data=data, place=(origin + position, later))

    def extras(self) -> Iterator[Any]:
        """Its metadata and attachments, as MCAP records."""
        for file, contents in self.files.items():
            if contents.channels:
                with _reading(file, contents.is_cut_off) as opened:
                    yield from opened.extras()


def open_bag(path: Path) -> Bag:
    """Find out what a bag holds. The first time, say so if a crash cut it off."""
    return _open_bag(path, state_of_files(path))


@lru_cache(maxsize=256)
def _open_bag(path: Path, state: object) -> Bag:
    files = {file: Contents(is_cut_off=True) for file in files_of(path)}
    for file in filter(lambda file: file.stat().st_size, files):  # a crash may leave one empty
        with _reading(file, is_cut_off=False) as opened:
            files[file] = opened.contents()
    for file, contents in files.items():
        if contents.is_cut_off and any(each.used for each in files.values()):
            said = f"{file} was cut off, as by a crash; it is read as far as it goes"
            logging.getLogger(__name__).warning("%s", safe_text(said))
    return Bag(path, files)


@contextmanager
def _reading(file: Path, is_cut_off: bool) -> Iterator[BagFile]:
    """Damage is where a file that was cut off ends. In any other file it is refused."""
    folder = _decompressed(file, state_of_files(file)) if format_of(file) == "zstd" else None
    plain = Path(folder.name, "bag") if folder else file
    if (reader := _FORMATS.get(format_of(plain) or "")) is None:
        raise UnreadableVideoError(f"{file} is not a video, nor a bag's file")
    try:
        yield reader(plain)
    except DamageError as error:
        if not is_cut_off:
            raise UnreadableVideoError(f"{file} is not a readable bag: {error}") from None


@lru_cache(maxsize=2)
def _decompressed(file: Path, state: object) -> "TemporaryDirectory[str]":
    """A folder with a plain copy, since SQLite must seek. It goes when nothing refers to it."""
    folder = TemporaryDirectory(prefix="cabinbench-")
    with (
        zstandard.ZstdDecompressor().stream_reader(file.open("rb"), read_across_frames=True) as bag,
        Path(folder.name, "bag").open("wb") as copy,
        suppress(zstandard.ZstdError),  # the copy is then a file that was cut off
    ):
        shutil.copyfileobj(bag, copy)
    return folder
