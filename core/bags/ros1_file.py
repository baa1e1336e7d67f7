"""A ROS 1 bag, read record by record.

`rosbags` holds an entry for each message in memory, and refuses a bag whose recorder crashed.
"""

import io
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from rosbags.rosbag1.reader import Header, ReaderError, RecordType, read_uint32

from cabinbench.core.bags.storage import (
    LARGEST_RECORD,
    Channel,
    Contents,
    DamageError,
    Data,
    Message,
    decompress_part,
)

_MAGIC = b"#ROSBAG V2.0\n"
_KEYS = ("conn", "time")
_NEVER = "{sec: 2147483647, nsec: 4294967295}"
_LATCHED = (
    f"- {{history: 3, depth: 0, reliability: 1, durability: 1, deadline: {_NEVER}, "
    f"lifespan: {_NEVER}, liveliness: 1, liveliness_lease_duration: {_NEVER}, "
    "avoid_ros_namespace_conventions: false}"
)
"""Reliable and transient local. Without it, no ROS 2 node would hear a topic like `/tf_static`."""


class _Record(NamedTuple):
    kind: int
    header: Header
    data: Data
    place: tuple[int, int]


class Ros1File(NamedTuple):
    path: Path

    def contents(self) -> Contents:
        """From the index at the file's end, or else from all its records."""
        contents = Contents(is_cut_off=True)
        with suppress(DamageError, ReaderError, UnicodeDecodeError):
            header = next(self._records(0)).header
            if index := header.get_uint64("index_pos"):
                chunks = sum(_note(record, contents) for record in self._records(index))
                contents.is_cut_off = chunks != header.get_uint32("chunk_count")
        with suppress(DamageError, ReaderError, UnicodeDecodeError):
            for record in self._records(0) if contents.is_cut_off else ():
                _note(record, contents)
        return contents

    def messages(self, channels: Mapping[int, Channel], start: int) -> Iterator[Message]:
        for kind, header, data, place in self._records(start):
            if kind == RecordType.MSGDATA and (channel := channels.get(header.get_uint32("conn"))):
                yield Message(channel, data, header.get_time("time"), place)

    def extras(self) -> Iterator[Any]:
        return iter(())

    def _records(self, start: int) -> Iterator[_Record]:
        with self.path.open("rb") as file:
            if file.read(len(_MAGIC)) != _MAGIC or not file.peek(1):
                raise DamageError("it isn't a bag of version 2.0")
            try:
                for record in _records_in(file, start or len(_MAGIC)):
                    if record.kind == RecordType.CHUNK:
                        yield from _in_chunk(record, file)
                    else:
                        yield record
            except (ReaderError, UnicodeDecodeError):
                raise DamageError("a record is incomplete") from None


def _records_in(stream: BinaryIO, start: int, view: memoryview | None = None) -> Iterator[_Record]:
    """A chunk is given even if it is incomplete. With a `view` of the stream, nothing is copied."""
    end = stream.seek(0, io.SEEK_END)
    stream.seek(min(start, end))
    while (position := stream.tell()) < end:
        header = Header.read(stream)
        kind, length = header.get_uint8("op"), min(read_uint32(stream), LARGEST_RECORD)
        begins = stream.tell()
        data = view[begins : stream.seek(begins + length)] if view else stream.read(length)
        if len(data) < length and kind != RecordType.CHUNK:
            raise DamageError("a record is incomplete")
        if kind == RecordType.MSGDATA and [len(header.get(key, b"")) for key in _KEYS] != [4, 8]:
            raise DamageError("a message is malformed")
        yield _Record(kind, header, data, (position, 0))


def _in_chunk(chunk: _Record, file: BinaryIO) -> Iterator[_Record]:
    # A chunk's length is written last, so the one that was open in a crash seems empty.
    stored = chunk.data or file.read(LARGEST_RECORD)
    data = decompress_part(chunk.header.get_string("compression"), stored)
    for record in _records_in(io.BytesIO(data), 0, memoryview(data)):
        yield record._replace(place=(chunk.place[0], record.place[0]))
    if len(data) != chunk.header.get_uint32("size"):
        raise DamageError("a chunk is incomplete")


def _note(record: _Record, contents: Contents) -> bool:
    """Add what a record says to the contents, and return whether it is the index of a chunk."""
    kind, header, data, _ = record
    if kind == RecordType.CONNECTION:
        about = Header.read(io.BytesIO(len(data).to_bytes(4, "little") + data))
        definition = about.get("message_definition", b"")
        topic, name = header.get_string("topic"), about.get_string("type")
        qos = (("offered_qos_profiles", _LATCHED),) if about.get("latching") == b"1" else ()
        channel = Channel(topic, name, "ros1", "ros1msg", definition, qos)
        contents.channels[header.get_uint32("conn")] = channel
    elif kind == RecordType.MSGDATA:
        contents.used.add(header.get_uint32("conn"))
    elif kind == RecordType.CHUNK_INFO:
        counted = (data[offset : offset + 4] for offset in range(0, len(data), 8))
        contents.used |= {int.from_bytes(number, "little") for number in counted}
    return kind == RecordType.CHUNK_INFO
