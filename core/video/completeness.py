"""Reading a file's packets, and telling whether they are all that was recorded."""

import mmap
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import av
from av.container import InputContainer
from av.format import Flags
from av.video.stream import VideoStream

from cabinbench.core.errors import UnreadableVideoError
from cabinbench.core.tracks import split_track
from cabinbench.core.video.containers import demux

Packet: TypeAlias = "av.Packet[VideoStream]"

_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
# How MP4, AVI, Matroska, FLV and WMV files begin.
_FILE_STARTS = (
    rb"ftyp(?<=\0\0\0.ftyp)",
    rb"RIFF....AVI LIST",
    rb"\x1a\x45\xdf\xa3.{1,8}\x42\x86",
    rb"FLV\x01.\0\0\0\x09",
    rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11\xa6\xd9",
)
# A transport stream's packet that begins a video frame. The group holds its PID.
_FRAME_START = re.compile(
    rb"\x47([\x40-\x5f].)(?:[\x10-\x1f]|[\x30-\x3f](?:\0|\x01.|\x07.{7}))\0\0\x01[\xe0-\xef]",
    re.DOTALL,
)


def can_be_joined(container: InputContainer) -> bool:
    """Whether two such files end to end are one too, as with .ts, .m2ts and .mpg."""
    return bool(container.format.flags & Flags.ts_discont.value)  # type: ignore[operator]


def packets_to_the_end(
    path: Path, container: InputContainer, stream: VideoStream
) -> Iterator[Packet]:
    """The stream's packets. After the last, it raises if the file says that there are more."""
    file, _ = split_track(path)
    ends: dict[int, int] = {}
    count, last_byte = 0, 16  # past the file's own signature
    for packet in demux(container):
        last_byte = max(last_byte, (packet.pos or 0) + packet.size)
        stamp = packet.dts if packet.pts is None else packet.pts
        if stamp is not None:
            end = stamp + (packet.duration or 0)
            ends[packet.stream_index] = max(end, ends.get(packet.stream_index, end))
        if packet.stream_index == stream.index and packet.size:
            count += 1
            yield packet
    if container.format.name.startswith("mov"):
        _check_boxes(file)
    elif count and not can_be_joined(container):
        _check_no_second_file(file, last_byte)
    if container.format.name == "mpegts":
        _check_pids(file, container)
    elif count and ends and not can_be_joined(container):  # those state no length
        ticks = {other.index: other.time_base or 0 for other in container.streams}
        reached = max(float(end * ticks[index]) for index, end in ends.items())
        _check_length(file, container, stream, reached, count)


def _check_length(
    file: Path, container: InputContainer, stream: VideoStream, reached: float, count: int
) -> None:
    """Raise if the packets, which end at `reached` seconds, fall short of the stated length."""
    stated = (container.duration or 0) / av.time_base
    length = reached - (container.start_time or 0) / av.time_base
    if container.format.name == "avi":  # FFmpeg shortens the duration to fit what is left
        is_short = _stated_bytes(file) > file.stat().st_size
        stated = float(stream.frames * (stream.time_base or 0)) if is_short else stated
    elif container.format.name.startswith("matroska"):
        is_short = _stated_bytes(file) > file.stat().st_size
    else:
        is_short, index = False, stream.index_entries
        if len(index) and index[-1].size and index[-1].pos >= file.stat().st_size:
            raise UnreadableVideoError(f"{file} is cut off: it ends after {count} frames")
    # A whole file may be vague about its length, and about how long its last frame lasts.
    margin = 0.5 * length / count if is_short else max(0.25, 0.02 * length, 2 * length / count)
    if stated - reached > margin:
        raise UnreadableVideoError(f"{file} is cut off: it ends at {reached:.1f} of {stated:.1f} s")


def _stated_bytes(file: Path) -> int:
    """The size in an AVI or Matroska header, or 0 if the recorder left it open."""
    with file.open("rb") as opened:
        head = opened.read(128)
    if head.startswith(b"RIFF"):
        size = int.from_bytes(head[4:8], "little")
        return 0 if size == 0xFFFFFFFF else size + 8
    before, _, field = head.partition(_MATROSKA_SEGMENT)
    if not field:
        return 0
    width = 9 - field[0].bit_length()
    unknown = (1 << 7 * width) - 1
    size = int.from_bytes(field[:width], "big") & unknown
    return 0 if size == unknown else len(before) + len(_MATROSKA_SEGMENT) + width + size


def _check_no_second_file(file: Path, last_byte: int) -> None:
    """Of two files end to end, FFmpeg may read only the first. The second begins after its packets.

    The size of what is left over proves nothing: it may be an index, or a recorder's padding.
    """
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if any(re.compile(start, re.DOTALL).search(data, last_byte) for start in _FILE_STARTS):
            raise UnreadableVideoError(f"{file} is several files end to end; give them separately")


def _check_boxes(file: Path) -> None:
    """Of two MP4 files end to end, FFmpeg reads the first, and may misread the second."""
    kinds = []
    with file.open("rb") as opened:
        while len(head := opened.read(16)) == 16:
            size = int.from_bytes(head[:4], "big")
            size = int.from_bytes(head[8:], "big") if size == 1 else size
            kinds.append(head[4:8])
            if not 8 <= size <= file.stat().st_size:
                break
            opened.seek(size - 16, os.SEEK_CUR)
    if kinds.count(b"ftyp") > 1 and kinds.count(b"moov") > 1:
        raise UnreadableVideoError(f"{file} is several files end to end; give them separately")


def _check_pids(file: Path, container: InputContainer) -> None:
    """PyAV drops a stream that begins later on, as another recorder's does after a join."""
    known = {stream.id for stream in container.streams}
    with file.open("rb") as opened:
        while block := opened.read(1 << 20):
            if {int.from_bytes(pid, "big") & 0x1FFF for pid in _FRAME_START.findall(block)} - known:
                raise UnreadableVideoError(
                    f"{file} joins recordings that number their tracks differently; "
                    "give them as separate files"
                )
