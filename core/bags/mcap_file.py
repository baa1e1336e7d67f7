"""An MCAP file, read record by record.

The library's own readers hold the whole index in memory, and give up on a chunk that was cut off.
"""

import io
import struct
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import zstandard
from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode

from cabinbench.core.bags.files import SIGNATURES
from cabinbench.core.bags.storage import (
    LARGEST_RECORD,
    Channel,
    Contents,
    DamageError,
    Data,
    Message,
    decompress_part,
)

_MAGIC = SIGNATURES["mcap"]
_RECORD, _MESSAGE = struct.Struct("<BQ"), struct.Struct("<HIQQ")
_CHUNK, _FOOTER = struct.Struct("<16xQII"), struct.Struct("<BQQ12x8s")
_DESCRIPTIONS = {Opcode.SCHEMA, Opcode.CHANNEL, Opcode.STATISTICS}
_CLASSES: dict[int, Any] = {
    Opcode.SCHEMA: records.Schema,
    Opcode.CHANNEL: records.Channel,
    Opcode.STATISTICS: records.Statistics,
    Opcode.METADATA: records.Metadata,
    Opcode.ATTACHMENT: records.Attachment,
}


class _Record(NamedTuple):
    opcode: int
    body: Data
    place: tuple[int, int]

    def parse(self) -> Any:
        try:
            return _CLASSES[self.opcode].read(ReadDataStream(io.BytesIO(self.body)))
        except (McapError, ValueError, struct.error):
            raise DamageError("a record is malformed") from None


class McapFile(NamedTuple):
    path: Path

    def contents(self) -> Contents:
        """From the summary at the file's end, or else from all its records."""
        with self.path.open("rb") as file:
            file.seek(max(0, file.seek(0, io.SEEK_END) - _FOOTER.size))
            opcode, _, summary, magic = _FOOTER.unpack(file.read().rjust(_FOOTER.size, b"\0"))
        is_cut_off = (opcode, magic) != (Opcode.FOOTER, _MAGIC)
        if 0 < summary < self.path.stat().st_size and not is_cut_off:
            with suppress(DamageError):
                found = _contents_of(self._records(_DESCRIPTIONS, summary), is_cut_off=False)
                if found.used and found.used <= found.channels.keys():
                    return found
        everything = self._records({Opcode.SCHEMA, Opcode.CHANNEL, Opcode.MESSAGE, Opcode.CHUNK})
        return _contents_of(everything, is_cut_off=is_cut_off)

    def messages(self, channels: Mapping[int, Channel], start: int) -> Iterator[Message]:
        for _, body, place in self._records({Opcode.MESSAGE, Opcode.CHUNK}, start, channels):
            number, sequence, logged, published = _MESSAGE.unpack_from(body)
            if channel := channels.get(number):
                data = memoryview(body)[_MESSAGE.size :]
                yield Message(channel, data, logged, place, published, sequence)

    def extras(self) -> Iterator[Any]:
        return (record.parse() for record in self._records({Opcode.METADATA, Opcode.ATTACHMENT}))

    def _records(
        self, wanted: Collection[int], start: int = 0, channels: Collection[int] | None = None
    ) -> Iterator[_Record]:
        """The wanted records up to the end of their section. A chunk gives those in it."""
        with self.path.open("rb") as file:
            position = start or len(_MAGIC)
            while True:
                opcode, length = _heading_at(file, position)
                if opcode in (Opcode.DATA_END, Opcode.FOOTER):
                    return
                if not opcode or length > LARGEST_RECORD or _is_stunted(opcode, length):
                    raise DamageError("a record is missing")
                after = position + _RECORD.size + length
                if opcode in wanted and (opcode != Opcode.CHUNK or _holds(file, after, channels)):
                    file.seek(after - length)
                    body = file.read(length)
                    if opcode == Opcode.CHUNK:
                        yield from _in_chunk(body, position, wanted, is_whole=len(body) == length)
                    elif len(body) == length:
                        yield _Record(opcode, body, (position, 0))
                position = after


def _heading_at(file: BinaryIO, position: int) -> tuple[int, int]:
    """A record's opcode and length. Past the file's end, both are 0."""
    file.seek(position)
    heading = file.read(_RECORD.size)
    return _RECORD.unpack(heading) if len(heading) == _RECORD.size else (0, 0)


def _is_stunted(opcode: int, length: int) -> bool:
    return opcode == Opcode.MESSAGE and length < _MESSAGE.size


def _holds(file: BinaryIO, after_chunk: int, channels: Collection[int] | None) -> bool:
    """Whether a chunk may hold these channels, by the index records that follow it."""
    position = after_chunk
    while channels is not None:
        opcode, length = _heading_at(file, position)
        if opcode != Opcode.MESSAGE_INDEX:
            return position == after_chunk or not opcode
        if int.from_bytes(file.read(2), "little") in channels or length > LARGEST_RECORD:
            break
        position += _RECORD.size + length
    return True


def _in_chunk(
    chunk: bytes, position: int, wanted: Collection[int], *, is_whole: bool
) -> Iterator[_Record]:
    data, offset = memoryview(_uncompressed(chunk, is_whole=is_whole)), 0
    while offset + _RECORD.size <= len(data):
        opcode, length = _RECORD.unpack_from(data, offset)
        body = data[offset + _RECORD.size :][:length]
        if len(body) < length or _is_stunted(opcode, length):
            raise DamageError("a chunk is incomplete")
        if opcode in wanted:
            yield _Record(opcode, body, (position, offset))
        offset += _RECORD.size + length


def _uncompressed(chunk: bytes, *, is_whole: bool) -> Data:
    size, checksum, name_length = _CHUNK.unpack_from(chunk[: _CHUNK.size].ljust(_CHUNK.size))
    compression = chunk[_CHUNK.size : _CHUNK.size + name_length].decode(errors="replace")
    begins = _CHUNK.size + name_length + 8
    stored = memoryview(chunk)[begins:][: int.from_bytes(chunk[begins - 8 : begins], "little")]
    if not is_whole:
        return decompress_part(compression, stored)
    data: Data = b""
    if compression != "zstd":
        data = decompress_part(compression, stored)
    elif size <= LARGEST_RECORD:
        with suppress(zstandard.ZstdError):  # in one piece, which is faster
            data = zstandard.decompress(stored, size)
    if len(data) != size or (checksum and zlib.crc32(data) != checksum):
        raise DamageError("a chunk fails its checksum")
    return data


def _contents_of(found: Iterator[_Record], *, is_cut_off: bool) -> Contents:
    contents, schemas = Contents(is_cut_off=is_cut_off), {0: records.Schema(0, b"", "", "")}
    with suppress(*([DamageError] if is_cut_off else [])):
        for record in found:
            if record.opcode == Opcode.MESSAGE:
                contents.used.add(int.from_bytes(record.body[:2], "little"))
            elif isinstance(parsed := record.parse(), records.Schema):
                schemas[parsed.id] = parsed
            elif isinstance(parsed, records.Statistics):
                contents.used |= {n for n, count in parsed.channel_message_counts.items() if count}
            elif schema := schemas.get(parsed.schema_id):
                contents.channels[parsed.id] = Channel(
                    parsed.topic,
                    schema.name,
                    parsed.message_encoding,
                    schema.encoding,
                    schema.data,
                    tuple(parsed.metadata.items()),
                )
    return contents
