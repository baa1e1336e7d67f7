"""Opening a video file, and finding the track in it that is meant."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition, Stream
from av.video.stream import VideoStream

from cabinbench.core.errors import InputError, UnreadableVideoError, cause_of, some_of
from cabinbench.core.tracks import split_track

MAX_FRAME_PIXELS = 8192 * 8192
# Bare streams: any timestamps on these are FFmpeg's guess.
RAW_STREAMS = frozenset({"av1", "h264", "hevc", "jpeg_pipe", "mjpeg", "mpjpeg", "obu", "vvc"})

# FFmpeg offers text files and still pictures as videos.
_NOT_VIDEO = re.compile(r"tty|bin|xbin|adf|idf|image2|(?!jpeg)\w+_pipe")
# FFmpeg also finds frames in any file that holds some, and would read all that it finds as one.
_HOLDERS = {
    "an MCAP bag": rb"\x89MCAP",
    "a ROS bag": rb"#ROSBAG",
    "a SQLite database or a ROS 2 bag": rb"SQLite format 3\0",
    "a ZIP archive": rb"PK\x03\x04",
    "a tar archive": rb".{257}ustar",
    "a PDF": rb"%PDF-",
}
_SEARCHED_FOR = RAW_STREAMS | {"h261", "h263", "m4v", "mpegvideo"}
_STREAM_START = re.compile(rb"\0{2,}[\x01\x80-\x83]|\0\x01|\xff\xd8\xff|\x12\0|\s*(--|HTTP/)")
# A recorder may write a header of its own, and a capture may begin in the middle of a frame.
_VIDEO_SUFFIX = re.compile(
    r"\.(h?26.|av[ci1]|hevc|vvc|obu|mjpe?g|m[124p]v|mp4|mpe?g|dav|es|ts)", re.I
)
_ARTWORK = Disposition.attached_pic | Disposition.timed_thumbnails
_DEFAULT_HANDLER = re.compile(r"|.*(handler|core media video).*", re.IGNORECASE)


@contextmanager
def open_video(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    """`path` may name a track. FFmpeg's errors within the block become one line."""
    file, track = split_track(path)
    if not file.is_file():
        raise InputError(f"{path}: no such file")
    head = _head_of(file)
    for kind, signature in _HOLDERS.items():
        if re.match(signature, head, re.DOTALL):
            raise UnreadableVideoError(f"{path} is not a video but {kind}; extract the video first")
    try:
        with _open(file) as container:
            _check_bare_stream(file, container.format.name, head)
            tracks = _tracks(file, container)
            if not tracks or _NOT_VIDEO.fullmatch(container.format.name):
                raise UnreadableVideoError(f"{path} is not a video")
            stream = _choose(file, tracks, track)
            if stream.codec_context is None:
                raise UnreadableVideoError(f"{path} is not a readable video: unknown codec")
            if stream.codec_context.width * stream.codec_context.height > MAX_FRAME_PIXELS:
                raise UnreadableVideoError(f"{path} has frames over the limit of 8192 x 8192")
            yield container, stream
    except av.FFmpegError as error:
        reason = error.strerror or cause_of(error)
        raise UnreadableVideoError(f"{path} is not a readable video: {reason}") from None


def demux(container: InputContainer, *streams: Stream) -> Iterator["av.Packet[Any]"]:
    """Without PyAV's empty packets at the end, which can fail if a stream began late."""
    return takewhile(lambda p: p.size or p.dts is not None, container.demux(*streams))


def state_of(path: Path) -> object:
    """A key for caches, which changes when the file does."""
    file, _ = split_track(path)
    state = file.stat() if file.exists() else None
    return state and (state.st_dev, state.st_ino, state.st_size, state.st_ctime_ns)


def _head_of(file: Path) -> bytes:
    try:
        with file.open("rb") as opened:
            return opened.read(512)
    except OSError as error:
        raise UnreadableVideoError(f"{file} is not a readable video: {error.strerror}") from None


def _check_bare_stream(file: Path, form: str, head: bytes) -> None:
    """It has no signature, so it must either begin as a stream does or be named as one."""
    is_photo = file.suffix.lower() in (".jpeg", ".jpg", ".mpo")  # with its preview or depth map
    if form in _SEARCHED_FOR and is_photo:
        raise UnreadableVideoError(f"{file} is not a video")
    if form in _SEARCHED_FOR and not (
        _STREAM_START.match(head) or _VIDEO_SUFFIX.fullmatch(file.suffix)
    ):
        raise UnreadableVideoError(
            f"{file} is not a video, though there are frames in it; extract them, "
            "or if it is a bare stream, give it its codec's suffix, such as .h264 or .mjpeg"
        )


def _open(file: Path) -> InputContainer:
    # The prefix and the list keep a file name, or a playlist inside it, off the network.
    return av.open(
        f"file:{file.absolute()}",
        container_options={"protocol_whitelist": "file"},
        metadata_errors="ignore",
    )


def _tracks(file: Path, container: InputContainer) -> list[VideoStream]:
    """Without cover art and thumbnails, which some files mark and some store as a short track."""
    found = [stream for stream in container.streams.video if not stream.disposition & _ARTWORK]
    if len(found) < 2:
        return found
    unknown = tuple(stream.index for stream in found if not stream.frames)
    moving = _moving(file, state_of(file), unknown) if unknown else ()
    return [stream for stream in found if stream.frames > 1 or stream.index in moving] or found


@lru_cache(maxsize=1024)
def _moving(file: Path, state: object, indices: tuple[int, ...]) -> frozenset[int]:
    """Those of these streams that have more than one frame."""
    packets: Counter[int] = Counter()
    with _open(file) as container:
        for packet in demux(container, *(container.streams[index] for index in indices)):
            packets[packet.stream.index] += bool(packet.size)
            if all(packets[index] > 1 for index in indices):
                break
    return frozenset(index for index in indices if packets[index] > 1)


def _choose(file: Path, tracks: list[VideoStream], track: int | None) -> VideoStream:
    if (track is None and len(tracks) == 1) or (track is not None and track < len(tracks)):
        return tracks[track or 0]
    listed = some_of((f"#{n} ({_describe(stream)})" for n, stream in enumerate(tracks)), 16)
    if track is None:
        raise InputError(
            f"{file} has {len(tracks)} video tracks: {listed}; "
            f"name one as {file.name}#N, or with --track N"
        )
    raise InputError(f"{file} has no video track {track}; counted from 0, it has {listed}")


def _describe(stream: VideoStream) -> str:
    context, tags = stream.codec_context, {k.lower(): v for k, v in stream.metadata.items()}
    text = f"{context.width} x {context.height}, {context.codec.canonical_name}" if context else "?"
    handler = tags.get("handler_name", "")
    title = tags.get("title") or tags.get("name")
    title = title or ("" if _DEFAULT_HANDLER.fullmatch(handler) else handler)
    return f"{text}, {title[:60]!r}" if title else text
