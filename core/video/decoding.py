"""A file's frames and their times. Clips and streams both come from here, and so agree."""

import heapq
import os
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, dropwhile, groupby, islice
from pathlib import Path
from typing import NamedTuple

import av
from av.codec.context import ThreadType
from av.container import InputContainer
from av.video.reformatter import Colorspace, VideoReformatter
from av.video.stream import VideoStream

from cabinbench.core.errors import UnreadableVideoError
from cabinbench.core.video.completeness import Packet, can_be_joined, packets_to_the_end
from cabinbench.core.video.containers import INDEXED, RAW_STREAMS, demux
from cabinbench.core.video.timeline import KeyFrame, Place

# Each waits for the frames that its own refers to, so FFmpeg's one a core leaves cores idle.
DECODING_THREADS = min(2 * (os.cpu_count() or 1) + 1, 16)
_WORTH_THREADS = 10  # seconds; shorter videos come many at a time, each on a core of its own
_LONGEST_GAP = 10  # seconds; the ffmpeg program's own limit, dts_delta_threshold
_LOOK_AHEAD, _AVI_LOOK_AHEAD = 6, 16  # frames; H.264 reorders no more than 16
_PARSER_LAG = 2  # packets by which FFmpeg marks a break in a transport stream too early
_RUN_UP = 1 << 16  # bytes read before a key frame, so that FFmpeg finds where packets begin


class DecodedFrame(NamedTuple):
    frame: av.VideoFrame
    pixel_aspect: Fraction
    """A pixel's width over its height, before the frame is turned upright."""
    recording: int
    """Which of a file's joined recordings it is from, counted from 0."""


class TimedFrame(NamedTuple):
    """A frame and when it is on screen, in ticks of the stream's time base from the first frame."""

    decoded: DecodedFrame
    start: float
    end: float


@dataclass
class JumpDetector:
    """Follows timestamps, to tell where one recording ends and the next begins."""

    tick: Fraction
    joinable: bool
    last: int | None = None
    step: int = 0

    @classmethod
    def of(cls, container: InputContainer, stream: VideoStream) -> "JumpDetector":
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


def decode_on_threads(container: InputContainer, stream: VideoStream) -> None:
    """Have several frames decoded at once, if the file is long and can't be several recordings.

    FFmpeg then now and again fails to mark a damaged frame, so a check of a file does without.
    """
    is_long = (container.duration or 0) >= _WORTH_THREADS * av.time_base
    if is_long and container.format.name.startswith(INDEXED):
        stream.thread_type, stream.thread_count = "AUTO", DECODING_THREADS


def read_frames(
    path: Path, container: InputContainer, stream: VideoStream
) -> tuple[Iterator[TimedFrame], Fraction | None]:
    """Every frame, and the seconds in a tick. With no timestamps, None: a tick is one frame."""
    frames = decode_all(path, container, stream)
    first, name = list(islice(frames, _LOOK_AHEAD)), container.format.name
    if not first:
        raise UnreadableVideoError(f"{path} is not a readable video: no frame decodes")
    if len(first) == 1 and name == "jpeg_pipe":
        raise UnreadableVideoError(f"{path} is not a video")
    is_stamped = any(item.frame.pts is not None for item in first)
    frames = chain(iter(first), frames)
    if name in RAW_STREAMS or not stream.time_base or not is_stamped:
        return (TimedFrame(item, index, index + 1) for index, item in enumerate(frames)), None
    return _time_frames(frames, container, stream), Fraction(stream.time_base)


def decode_all(
    path: Path, container: InputContainer, stream: VideoStream
) -> Iterator[DecodedFrame]:
    """Every frame, untimed. A key frame's `opaque` is the `Place` of its packet."""
    packets = _with_places(packets_to_the_end(path, container, stream))
    return _Decoder(path, container, stream).decode(packets)


class _Decoder:
    """Decodes packets, and starts afresh where one recording is joined to another.

    Damage is refused, except in a recording's last frame, in which the recorder may have stopped.
    """

    def __init__(self, path: Path, container: InputContainer, stream: VideoStream) -> None:
        self._path, self._format, self._stream = path, container.format.name, stream
        self._codec, self._clock = stream.codec_context, JumpDetector.of(container, stream)
        self._codec.copy_opaque = True
        if self._codec.name == "h264" and ThreadType.FRAME not in self._codec.thread_type:
            self._codec.thread_count = 1  # with threads for slices, FFmpeg overlooks most damage
        self._stated_aspect = Fraction(stream.sample_aspect_ratio or 1)
        self._aspect_by_size: dict[tuple[int, int], Fraction] = {}
        self._recording = self._frames = self._frames_before_join = 0
        self._last_was_damaged = False
        self._packets_since_break: int | None = None

    def decode(self, packets: Iterable[tuple[Packet, Place]]) -> Iterator[DecodedFrame]:
        for packet, place in packets:
            may_begin = packet.is_keyframe or self._packets_since_break is not None
            if not packet.is_discard and self._clock.jumps(packet.dts) and may_begin:
                yield from self._end_recording(is_joined=True)
            if packet.is_keyframe:
                packet.opaque = place
            self._check_intact(packet)
            yield from self._decode_packet(packet)
        if self._packets_since_break is not None:
            raise self._damage()
        yield from self._end_recording(is_joined=self._recording > 0)

    def _decode_packet(self, packet: "Packet | None") -> list[DecodedFrame]:
        frames, codec = self._stream.decode(packet), self._codec
        self._frames += len(frames)
        self._last_was_damaged = any(frame.is_corrupt for frame in frames)
        # Where nothing but the codec gives the pixels' shape, it may change along with the size.
        follows_codec = self._clock.joinable or self._format in RAW_STREAMS
        if follows_codec and packet is not None and packet.is_keyframe:
            self._aspect_by_size[codec.width, codec.height] = Fraction(
                codec.sample_aspect_ratio or 1
            )
        decoded = []
        for frame in frames:
            # In an .mpg file FFmpeg guesses most timestamps, and only those for decoding are sound.
            if self._format == "mpeg" and codec.name in ("mpeg1video", "mpeg2video"):
                frame.pts = frame.dts
            aspect = self._aspect_by_size.get((frame.width, frame.height), self._stated_aspect)
            decoded.append(DecodedFrame(frame, aspect, self._recording))
        return decoded

    def _end_recording(self, *, is_joined: bool) -> Iterator[DecodedFrame]:
        yield from self._decode_packet(None)
        if is_joined and self._frames == self._frames_before_join:
            raise UnreadableVideoError(
                f"{self._path} joins recordings of which one doesn't decode, as when their codecs "
                "differ; give them as separate files"
            )
        self._codec.flush_buffers()
        self._recording, self._frames_before_join = self._recording + 1, self._frames
        self._last_was_damaged, self._packets_since_break = False, None

    def _check_intact(self, packet: Packet) -> None:
        """FFmpeg marks a join as lost data, so a break passes if a key frame follows at once."""
        is_broken = packet.is_corrupt and self._format != "mpjpeg"  # there whole frames are marked
        if packet.is_keyframe:
            self._packets_since_break = None
        if self._packets_since_break is not None:
            self._packets_since_break += 1
        elif is_broken:
            self._packets_since_break = 0
        is_lost = self._packets_since_break == _PARSER_LAG or (
            is_broken and not self._clock.joinable
        )
        if is_lost or self._last_was_damaged:
            raise self._damage()

    def _damage(self) -> UnreadableVideoError:
        return UnreadableVideoError(
            f"{self._path} is cut off or damaged after {self._frames} frames"
        )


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
    packets = _with_places(packet for packet in demux(container, stream) if packet.size)
    found = next((item for item in packets if item[1][:2] >= key.place[:2]), None)
    if found is None or found[1][:2] != key.place[:2]:
        return
    decoded = (
        item.frame for item in _Decoder(path, container, stream).decode(chain([found], packets))
    )
    frames = dropwhile(lambda frame: frame.opaque is None, decoded)
    first = next(frames, None)
    if first and first.opaque == found[1] and checksum(first) == key.checksum:
        yield first
        yield from frames


def checksum(frame: av.VideoFrame) -> int:
    """A thumbnail's checksum, which shows a frame decoded with another recording's settings."""
    small = VideoReformatter().reformat(
        frame, 16, 16, "gray", src_colorspace=Colorspace.DEFAULT, interpolation="POINT", threads=1
    )
    return zlib.crc32(small.to_ndarray().tobytes())


def _with_places(packets: Iterable[Packet]) -> Iterator[tuple[Packet, Place]]:
    position, later = -1, 0
    for packet in packets:
        # Frames that share a block of the file share its position, or have none.
        is_new = packet.pos is not None and packet.pos != position
        position, later = (packet.pos or 0, 0) if is_new else (position, later + 1)
        yield packet, Place(position, later, packet.dts if packet.pts is None else packet.pts)


def _time_frames(
    frames: Iterator[DecodedFrame], container: InputContainer, stream: VideoStream
) -> Iterator[TimedFrame]:
    """Each recording starts where the one before it ends."""
    clock, is_avi, jumps = JumpDetector.of(container, stream), container.format.name == "avi", 0
    second = float(1 / clock.tick)

    def recording_of(item: DecodedFrame) -> tuple[int, int]:
        nonlocal jumps
        # A camera's clock may also be set between two key frames. AVI only counts its frames.
        slack = max(second, _LOOK_AHEAD * (item.frame.duration or 0))
        jumps += not is_avi and clock.jumps(item.frame.pts, slack=slack)
        return item.recording, jumps

    end, nominal = 0.0, float(1 / clock.tick / (stream.guessed_rate or 25))
    for _, recording in groupby(frames, recording_of):
        stamped = _with_sorted_stamps(recording, _AVI_LOOK_AHEAD if is_avi else _LOOK_AHEAD)
        for timed in _time_recording(stamped, end, nominal):
            yield timed
            end = timed.end


def _time_recording(
    frames: Iterator[tuple[DecodedFrame, int | None]], start: float, nominal: float
) -> Iterator[TimedFrame]:
    """A frame lasts until the next timestamp, or else as long as it says or as is usual."""
    shown, stamp = next(frames)
    time, usual = start, nominal
    origin = None if stamp is None else stamp - start
    for count, (following, stamp) in enumerate(frames, 1):
        then = time + (shown.frame.duration or usual)
        if stamp is not None:
            origin = stamp - then if origin is None else origin
            then = max(time, stamp - origin)
        yield TimedFrame(shown, time, then)
        shown, time, usual = following, then, (then - start) / count or nominal
    yield TimedFrame(shown, time, time + (shown.frame.duration or usual))


def _with_sorted_stamps(
    frames: Iterator[DecodedFrame], ahead: int
) -> Iterator[tuple[DecodedFrame, int | None]]:
    """Decoders give frames in display order, but AVI stamps them in coding order."""
    waiting: deque[DecodedFrame] = deque()
    stamps: list[int] = []

    def oldest() -> tuple[DecodedFrame, int | None]:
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
