"""A ROS camera's messages as timed pictures. Bags and live topics are both read by this."""

import re
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from cabinbench.core.bags import messages
from cabinbench.core.bags.storage import Channel, DamageError, Message
from cabinbench.core.errors import CabinbenchError
from cabinbench.core.extras import require
from cabinbench.core.protocols import Image
from cabinbench.core.video.colours import Colours, colours_of, to_rgb
from cabinbench.core.video.ros_pixels import RawEncoding, raw_encoding, rows_of
from cabinbench.core.video.timeline import MAX_FRAME_PIXELS, LazyPicture, Size

CAMERA_TYPES = (
    messages.IMAGE,
    messages.COMPRESSED_IMAGE,
    messages.COMPRESSED_VIDEO,
    messages.FFMPEG_PACKET,
)
_VIDEO_CODECS = {"h264": r"[hx]\.?264|avc", "hevc": r"[hx]\.?265|hevc"}
_STILLS = {"jpeg": (b"\xff\xd8", b"\xff\xd9"), "png": (b"\x89PNG", b"IEND")}
_JPEG_SEGMENT = struct.Struct(">HHxHH")  # a marker and a length; for a frame, a height and a width
_JPEG_FRAMES = set(range(0xFFC0, 0xFFD0)) - {0xFFC4, 0xFFC8, 0xFFCC}
_MILLISECOND = messages.SECOND // 1000
_MOST_REORDERED = 16


class CameraMessage(NamedTuple):
    stored: Message
    parsed: Any

    @property
    def stamp(self) -> int:
        return messages.stamp_of(self.parsed)

    @property
    def frame_id(self) -> str:
        return str(getattr(self.parsed, "header", self.parsed).frame_id)

    @property
    def format(self) -> str:
        """Its `encoding` or its `format`, whichever its type has."""
        return str(getattr(self.parsed, "encoding", None) or getattr(self.parsed, "format", ""))

    @property
    def codec(self) -> str | None:
        """`raw`, `jpeg`, `png`, `h264` or `hevc`. A picture's own signature beats its `format`."""
        if hasattr(self.parsed, "step"):
            return "raw"
        head = self.parsed.data[:4].tobytes()
        stills = (name for name, (start, _) in _STILLS.items() if head.startswith(start))
        videos = (
            name for name, word in _VIDEO_CODECS.items() if re.search(word, self.format, re.I)
        )
        return next(stills, None) or next(videos, None)

    @property
    def is_depth(self) -> bool:
        return bool(re.match(r"(16UC1|32FC1)|.*compressedDepth", self.format))

    def still_layout(self) -> RawEncoding | None:
        """How a JPEG or PNG holds its colours, if not as a viewer takes them."""
        original, _, stored = self.format.partition(";")
        if original.startswith("bayer") and "bgr" not in stored:
            return raw_encoding(original.strip())
        return raw_encoding("bgr8") if "compressed rgb" in stored else None


class VideoColours(NamedTuple):
    """What a video's numbers were taken to mean, and the matrix that it was tagged with."""

    meant: Colours
    tag: int


@dataclass(frozen=True)
class CameraFrame:
    message: CameraMessage
    size: Size
    picture: LazyPicture
    is_key: bool = True
    """Whether decoding can start at its message."""
    is_reordered: bool = False
    """Whether its video has B-frames, so that its message may hold another frame."""
    colours: VideoColours | None = None


class RosOrigin(NamedTuple):
    """What a frame from ROS brings beside its picture, for a sink that speaks ROS too."""

    frame: CameraFrame
    camera_info: Callable[[], Any]
    """Gives the camera's `CameraInfo` message, or None."""


class CameraDecoder:
    """Turns one topic's messages into frames. Only video is decoded before a picture is asked for.

    It raises `DamageError` for a message that holds no picture. A picture that turns out to be
    broken later raises what `broken` makes of the reason.
    """

    def __init__(self, broken: Callable[[str], CabinbenchError]) -> None:
        self._broken, self._converter = broken, VideoReformatter()
        self._video: Any = None
        self._sent: dict[int, CameraMessage] = {}
        self._count, self._has_begun = 0, False

    def decode(self, stored: Message) -> list[CameraFrame]:
        message = parse_camera(stored)
        codec = message.codec
        if codec in _VIDEO_CODECS:
            return list(self._decode_video(message, codec))
        if codec == "raw" and (encoding := raw_encoding(message.format)):
            size = _checked_size(message.parsed.width, message.parsed.height)
            picture = partial(encoding.to_rgb, rows_of(message.parsed, encoding))
            return [CameraFrame(message, size, picture)]
        if codec in _STILLS:
            size = _size_of_still(message.parsed.data.data, codec)
            return [CameraFrame(message, size, partial(self._decode_still, message))]
        raise DamageError(f"its encoding, {message.format[:60]!r}, isn't one that can be read")

    def flush(self) -> list[CameraFrame]:
        """The frames that a video's decoder still holds."""
        return list(self._frames_of(self._video.decode(None))) if self._video else []

    def _decode_still(self, message: CameraMessage) -> Image:
        require("cv2", "reading a ROS camera")
        import cv2

        layout = message.still_layout()
        is_mosaic = layout is not None and len(layout.order) == 4
        mode = cv2.IMREAD_GRAYSCALE if is_mosaic else cv2.IMREAD_COLOR
        pixels = cv2.imdecode(message.parsed.data, mode | cv2.IMREAD_IGNORE_ORIENTATION)
        if pixels is None:
            raise self._broken("a picture doesn't decode")
        if layout:  # OpenCV's BGR is then the camera's RGB
            return layout.decode(pixels) if is_mosaic else np.asarray(pixels, np.uint8)
        return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, pixels), np.uint8)

    def _decode_video(self, message: CameraMessage, codec: str) -> Iterator[CameraFrame]:
        if self._video is None:
            self._video = av.CodecContext.create(codec, "r")
            self._video.thread_count = 1  # more threads would each hold a frame back
        data = message.parsed.data.tobytes()
        packet = av.Packet(data)
        packet.pts = self._count = self._count + 1
        if holds_a_picture := _holds_a_picture(data, codec):  # it may hold only the settings
            self._sent[self._count] = message
        self._sent.pop(self._count - 2 * _MOST_REORDERED, None)
        try:
            frames = self._video.decode(packet) if data else []
        except av.FFmpegError:
            if self._has_begun and holds_a_picture:  # a recording may start between key frames
                raise DamageError("a frame of its video doesn't decode") from None
            frames = []
        yield from self._frames_of(frames)

    def _frames_of(self, frames: list[av.VideoFrame]) -> Iterator[CameraFrame]:
        for frame in frames:
            number, is_reordered = frame.pts or 0, bool(self._video.has_b_frames)
            if frame.key_frame and not self._has_begun:
                self._sent = {n: sent for n, sent in self._sent.items() if n >= number}
                self._has_begun = True
            if is_reordered and self._sent:  # stamped either as they are shown or as they are sent
                number = min(self._sent, key=lambda n: self._sent[n].stamp)
            if not self._has_begun or number not in self._sent:
                continue
            if frame.is_corrupt:
                raise DamageError("a frame of its video is damaged")
            picture = partial(to_rgb, frame, self._converter)
            size = _checked_size(frame.width, frame.height)
            message, colours = (
                self._sent.pop(number),
                VideoColours(colours_of(frame), frame.colorspace),
            )
            yield CameraFrame(message, size, picture, frame.key_frame, is_reordered, colours)


class CameraClock:
    """Times frames from 0 by their stamps, and by their arrival where the stamps make no sense.

    Stamps are free of the network's jitter, but may be zero, stand still or jump.
    """

    def __init__(self) -> None:
        self._last: tuple[int, int] | None = None
        self._time, self._steps, self._was_steady = 0, 0, True

    def time_of(self, message: CameraMessage) -> Fraction:
        now = message.stamp, message.stored.log_time
        if self._last is not None:
            self._time += self._step(now[0] - self._last[0], now[1] - self._last[1])
            self._steps += 1
        self._last = now
        return _in_seconds(self._time)

    @property
    def end(self) -> Fraction:
        """When the latest frame ends, if it lasts as long as is usual."""
        return _in_seconds(self._time + self._usual_step)

    @property
    def _usual_step(self) -> int:
        return self._time // self._steps if self._steps else 40 * _MILLISECOND

    def _step(self, stamped: int, logged: int) -> int:
        is_steady = _MILLISECOND <= stamped <= max(logged, self._usual_step) + messages.SECOND
        is_sound, self._was_steady = is_steady and self._was_steady, is_steady
        return stamped if is_sound else logged if logged >= 1000 else self._usual_step


def is_camera(channel: Channel) -> bool:
    name = channel.type if "/msg/" in channel.type else channel.type.replace("/", "/msg/")
    return name in CAMERA_TYPES and channel.encoding in ("cdr", "ros1")


def parse_camera(stored: Message) -> CameraMessage:
    return CameraMessage(stored, messages.type_of(stored.channel).parse(stored.data))


def camera_info_topics(topic: str) -> list[str]:
    """Where a camera's calibration may be: beside its raw image's topic, or beside its own."""
    base = re.sub(r"(?<=\w)/(compressed|ffmpeg|foxglove|h26[45])\Z", "", topic)
    return [name[: name.rfind("/") + 1] + "camera_info" for name in dict.fromkeys((base, topic))]


def _in_seconds(nanoseconds: int) -> Fraction:
    """To the microsecond, so that 240 frames at 30 a second last 8 s and not a little less."""
    return Fraction((nanoseconds + 500) // 1000, 10**6)


def _checked_size(width: int, height: int) -> Size:
    if not width * height:
        raise DamageError("a frame is empty")
    if width * height > MAX_FRAME_PIXELS:
        raise DamageError("its frames are over the limit of 8192 x 8192")
    return Size(width, height)


def _size_of_still(data: memoryview, codec: str) -> Size:
    """From its header. One that lacks its end is refused, as a decoder would fill it with grey."""
    end = _STILLS[codec][1]
    with suppress(struct.error):
        if end in bytes(data[-16:]) or end in bytes(data):  # a camera may pad it
            if codec == "png":
                return _checked_size(*struct.unpack_from(">II", data, 16))
            position = 2
            while (segment := _JPEG_SEGMENT.unpack_from(data, position))[0] not in _JPEG_FRAMES:
                position += 1 if segment[0] == 0xFFFF else 2 + segment[1]
            return _checked_size(segment[3], segment[2])
    raise DamageError(f"a {codec.upper()} picture is incomplete")


def _holds_a_picture(data: bytes, codec: str) -> bool:
    kinds = (unit[1][0] for unit in re.finditer(rb"\0\0\x01(.)", data, re.DOTALL))
    return any(0 < kind & 31 <= 5 if codec == "h264" else kind >> 1 < 32 for kind in kinds)
