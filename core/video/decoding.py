"""A file's frames and their times. Clips and streams both come from here, and so agree."""

import heapq
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, dropwhile, groupby, islice
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer
from av.video.reformatter import Colorspace, VideoReformatter
from av.video.stream import VideoStream

from cabinbench.core.errors import UnreadableVideoError
from cabinbench.core.video.completeness import Packet, can_be_joined, packets_to_the_end
from cabinbench.core.video.containers import RAW_STREAMS, demux
from cabinbench.core.video.timeline import KeyFrame, Place

_LONGEST_GAP = 10  # seconds; the ffmpeg program's own limit, dts_delta_threshold
_LOOK_AHEAD, _AVI_LOOK_AHEAD = 6, 16  # frames; H.264 reorders no more than 16
_PARSER_LAG = 2  # packets by which FFmpeg marks a break in a transport stream too early
_RUN_UP = 1 << 16  # bytes read before a key frame, so that FFmpeg finds where packets begin


class Decoded(NamedTuple):
    frame: av.VideoFrame
    pixel_aspect: Fraction
    """Of the frame as it is stored."""
    recording: int
    """Counts up where the decoder starts afresh at a join."""


class Timed(NamedTuple):
    """Times are in ticks of the stream's time base, from the first frame."""

    decoded: Decoded
    start: float
    end: float


@dataclass
class Clock:
    """Follows timestamps, to tell where one recording ends and the next begins."""

    tick: Fraction
    joinable: bool
    last: int | None = None
    step: int = 0

    @classmethod
    def of(cls, container: InputContainer, stream: VideoStream) -> "Clock":
        return cls(Fraction(stream.time_base or 1), can_be_joined(container))

    def jumps(self, stamp: int | None, *, slack: float = 0) -> bool:
        """Whether it goes back by more than `slack` ticks, or too far forward for a gap."""
        if stamp is None:
            return False
        step, self.last = 0 if self.last is None else stamp - self.last, stamp
        # A time lapse's steps are all long.
        is_leap = self.joinable and 0 < 10 * self.step < step and step * self.tick > _LONGEST_GAP
        if step > 0 and not is_leap:
            self.step = step
        return is_leap or step < -slack


def read_frames(
    path: Path, container: InputContainer, stream: VideoStream
) -> tuple[Iterator[Timed], Fraction | None]:
    """Every frame, and the seconds in a tick. With no timestamps that is None: a frame a tick."""
    frames = decode_all(path, container, stream)
    first, name = list(islice(frames, _LOOK_AHEAD)), container.format.name
    if not first:
        raise UnreadableVideoError(f"{path} is not a readable video: no frame decodes")
    if len(first) == 1 and name == "jpeg_pipe":
        raise UnreadableVideoError(f"{path} is not a video")
    is_stamped = any(item.frame.pts is not None for item in first)
    frames = chain(iter(first), frames)
    if name in RAW_STREAMS or not stream.time_base or not is_stamped:
        return (Timed(item, index, index + 1) for index, item in enumerate(frames)), None
    return _timed(frames, container, stream), Fraction(stream.time_base)


def decode_all(path: Path, container: InputContainer, stream: VideoStream) -> Iterator[Decoded]:
    """A key frame's `opaque` is the `Place` of its packet."""
    return _decode(path, container, stream, _placed(packets_to_the_end(path, container, stream)))


def _decode(
    path: Path,
    container: InputContainer,
    stream: VideoStream,
    packets: Iterable[tuple[Packet, Place]],
) -> Iterator[Decoded]:
    """Damage is refused, except in a recording's last frame, in which the recorder may stop."""
    decoder, clock = stream.codec_context, Clock.of(container, stream)
    decoder.copy_opaque = True
    stated = Fraction(stream.sample_aspect_ratio or 1)
    # Where nothing but the codec gives the pixels' shape, it may change along with the size.
    follows_codec = clock.joinable or container.format.name in RAW_STREAMS
    # In an .mpg file FFmpeg guesses most timestamps, and only those for decoding are sound.
    by_dts = container.format.name == "mpeg" and decoder.name in ("mpeg1video", "mpeg2video")
    marks_breaks = container.format.name != "mpjpeg"  # there FFmpeg marks whole frames too
    shapes: dict[tuple[int, int], Fraction] = {}
    recording, count, count_before, damaged, since_break = 0, 0, 0, False, None

    def labelled(frames: list[av.VideoFrame]) -> list[Decoded]:
        nonlocal count
        count += len(frames)
        for frame in frames if by_dts else ():
            frame.pts = frame.dts
        return [Decoded(f, shapes.get((f.width, f.height), stated), recording) for f in frames]

    for packet, place in packets:
        is_fresh = packet.is_keyframe or since_break is not None
        is_broken = packet.is_corrupt and marks_breaks
        if not packet.is_discard and clock.jumps(packet.dts) and is_fresh:
            yield from labelled(stream.decode(None))
            if count == count_before:
                raise _mixed(path)
            decoder.flush_buffers()
            recording, count_before, damaged, since_break = recording + 1, count, False, None
        if packet.is_keyframe:  # a join restarts the counters by which FFmpeg notices lost data
            packet.opaque, since_break = place, None
        elif since_break is not None:
            since_break += 1
        if is_broken and since_break is None:
            since_break = 0
        if damaged or since_break == _PARSER_LAG or (is_broken and not clock.joinable):
            raise _damage(path, count)
        frames = stream.decode(packet)
        if follows_codec and packet.is_keyframe:
            shapes[decoder.width, decoder.height] = Fraction(decoder.sample_aspect_ratio or 1)
        damaged = any(frame.is_corrupt for frame in frames)
        yield from labelled(frames)
    if since_break is not None:
        raise _damage(path, count)
    yield from labelled(stream.decode(None))
    if recording and count == count_before:
        raise _mixed(path)


def decode_from(
    path: Path, container: InputContainer, stream: VideoStream, key: KeyFrame
) -> Iterator[av.VideoFrame]:
    """The frames from this one on, or none if seeking doesn't lead to the very same picture."""
    position, _, stamp = key.place
    # Where timestamps may jump, or there are none, only the position in the file is sure.
    if can_be_joined(container) or container.format.name in RAW_STREAMS or stamp is None:
        container.seek(max(0, position - _RUN_UP), unsupported_byte_offset=True)
    else:
        container.seek(stamp, stream=stream)
    packets = _placed(packet for packet in demux(container, stream) if packet.size)
    found = next((item for item in packets if item[1][:2] >= key.place[:2]), None)
    if found is None or found[1][:2] != key.place[:2]:
        return
    decoded = (item.frame for item in _decode(path, container, stream, chain([found], packets)))
    frames = dropwhile(lambda frame: frame.opaque is None, decoded)
    first = next(frames, None)
    if first and first.opaque == found[1] and checksum(first) == key.checksum:
        yield first
        yield from frames


def checksum(frame: av.VideoFrame) -> int:
    """Of a thumbnail, which is enough to show a frame decoded with another recording's settings."""
    small = VideoReformatter().reformat(
        frame, 16, 16, "gray", src_colorspace=Colorspace.DEFAULT, interpolation="POINT", threads=1
    )
    return zlib.crc32(small.to_ndarray().tobytes())


def _placed(packets: Iterable[Packet]) -> Iterator[tuple[Packet, Place]]:
    position, later = -1, 0
    for packet in packets:
        # Frames that share a block of the file share its position, or have none.
        is_new = packet.pos is not None and packet.pos != position
        position, later = (packet.pos or 0, 0) if is_new else (position, later + 1)
        yield packet, Place(position, later, packet.dts if packet.pts is None else packet.pts)


def _damage(path: Path, frames: int) -> UnreadableVideoError:
    return UnreadableVideoError(f"{path} is cut off or damaged after {frames} frames")


def _mixed(path: Path) -> UnreadableVideoError:
    return UnreadableVideoError(
        f"{path} joins recordings of which one doesn't decode, as when their codecs differ; "
        "give them as separate files"
    )


def _timed(
    frames: Iterator[Decoded], container: InputContainer, stream: VideoStream
) -> Iterator[Timed]:
    """Each recording starts where the one before it ends."""
    clock, is_avi, jumps = Clock.of(container, stream), container.format.name == "avi", 0
    second = float(1 / clock.tick)

    def recording_of(item: Decoded) -> tuple[int, int]:
        nonlocal jumps
        # A camera's clock may also be set between two key frames. AVI only counts its frames.
        slack = max(second, _LOOK_AHEAD * (item.frame.duration or 0))
        jumps += not is_avi and clock.jumps(item.frame.pts, slack=slack)
        return item.recording, jumps

    end, nominal = 0.0, float(1 / clock.tick / (stream.guessed_rate or 25))
    for _, recording in groupby(frames, recording_of):
        stamped = _in_order(recording, _AVI_LOOK_AHEAD if is_avi else _LOOK_AHEAD)
        for timed in _one_recording(stamped, end, nominal):
            yield timed
            end = timed.end


def _one_recording(
    frames: Iterator[tuple[Decoded, int | None]], start: float, nominal: float
) -> Iterator[Timed]:
    """A frame lasts until the next timestamp, or else as long as it says or as is usual."""
    shown, stamp = next(frames)
    time, usual = start, nominal
    origin = None if stamp is None else stamp - start
    for count, (following, stamp) in enumerate(frames, 1):
        then = time + (shown.frame.duration or usual)
        if stamp is not None:
            origin = stamp - then if origin is None else origin
            then = max(time, stamp - origin)
        yield Timed(shown, time, then)
        shown, time, usual = following, then, (then - start) / count or nominal
    yield Timed(shown, time, time + (shown.frame.duration or usual))


def _in_order(frames: Iterator[Decoded], ahead: int) -> Iterator[tuple[Decoded, int | None]]:
    """Decoders give frames in display order, but AVI stamps them in coding order."""
    waiting: deque[Decoded] = deque()
    stamps: list[int] = []

    def oldest() -> tuple[Decoded, int | None]:
        item = waiting.popleft()
        return item, None if item.frame.pts is None else heapq.heappop(stamps)

    for item in frames:
        waiting.append(item)
        if item.frame.pts is not None:
            heapq.heappush(stamps, item.frame.pts)
        if len(waiting) > ahead:
            yield oldest()
    while waiting:
        yield oldest()
