"""Opening a video file, and finding the track in it that is meant."""

import errno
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

from cabinbench.core.bags.files import state_of_files
from cabinbench.core.errors import InputError, UnreadableVideoError, cause_of, some_of
from cabinbench.core.tracks import split_track
from cabinbench.core.video.timeline import MAX_FRAME_PIXELS

# Bare streams: any timestamps on these are FFmpeg's guess.
RAW_STREAMS = frozenset({"av1", "h264", "hevc", "jpeg_pipe", "mjpeg", "mpjpeg", "obu", "vvc"})

INDEXED = ("mov,", "matroska")
"""The containers whose timestamps never jump, and which have an index to seek by."""

# FFmpeg offers text files and still pictures as videos.
_NOT_VIDEO_FORMATS = re.compile(r"tty|bin|xbin|adf|idf|image2|(?!jpeg)\w+_pipe")
# FFmpeg also finds frames in any file that holds some, and would read all that it finds as one.
_NOT_VIDEO_FILES = {
    "a bag": rb"\x89MCAP|#ROSBAG|SQLite format 3\0",
    "a ZIP archive": rb"PK\x03\x04",
    "a tar archive": rb".{257}ustar",
    "a PDF": rb"%PDF-",
}
# These formats have no signature, so FFmpeg searches a file for their frames.
_UNSIGNED_FORMATS = RAW_STREAMS | {"h261", "h263", "m4v", "mpegvideo"}
_STREAM_START = re.compile(rb"\0{2,}[\x01\x80-\x83]|\0\x01|\xff\xd8\xff|\x12\0|\s*(--|HTTP/)")
# A recorder may write a header of its own, and a capture may begin in the middle of a frame.
_VIDEO_SUFFIX = re.compile(
    r"\.(h?26.|av[ci1]|hevc|vvc|obu|mjpe?g|m[124p]v|mp4|mpe?g|dav|es|ts)", re.I
)
_ARTWORK = Disposition.attached_pic | Disposition.timed_thumbnails
_DEFAULT_HANDLER = re.compile(r"|.*(handler|core media video).*", re.IGNORECASE)


@contextmanager
def open_video(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    """Open a file and the video track that `path` means. FFmpeg's errors become one line."""
    file, track = split_track(path)
    if not file.is_file() or isinstance(track, str):
        raise InputError(f"{path}: no such file")
    try:
        with file.open("rb") as opened:
            head = opened.read(512)
    except OSError as error:
        raise _unreadable(file, error.strerror) from None
    for kind, signature in _NOT_VIDEO_FILES.items():
        if re.match(signature, head, re.DOTALL):
            raise UnreadableVideoError(f"{path} is not a video but {kind}; extract the video first")
    with errors_in_one_line(path), _open(file) as container:
        if container.format.name in _UNSIGNED_FORMATS:
            _check_bare_stream(file, head)
        tracks = _video_tracks(file, container)
        if not tracks or _NOT_VIDEO_FORMATS.fullmatch(container.format.name):
            raise UnreadableVideoError(f"{path} is not a video")
        stream = _choose_track(file, tracks, track)
        if stream.codec_context is None:
            raise _unreadable(path, "unknown codec")
        if stream.codec_context.width * stream.codec_context.height > MAX_FRAME_PIXELS:
            raise UnreadableVideoError(f"{path} has frames over the limit of 8192 x 8192")
        yield container, stream


@contextmanager
def errors_in_one_line(path: Path) -> Iterator[None]:
    """Turn FFmpeg's errors into an `UnreadableVideoError` that names the video."""
    try:
        yield
    except av.FFmpegError as error:
        if error.errno == errno.EPERM:  # a decoder's bare -1, which reads "Operation not permitted"
            raise _unreadable(path, "it is damaged, or is several files end to end") from None
        raise _unreadable(path, error.strerror or cause_of(error)) from None


def _unreadable(path: Path, reason: str | None) -> UnreadableVideoError:
    return UnreadableVideoError(f"{path} is not a readable video: {reason}")


def demux(container: InputContainer, *streams: Stream) -> Iterator["av.Packet[Any]"]:
    """The packets, without the empty ones that PyAV adds, which fail if a stream began late."""
    return takewhile(lambda p: p.size or p.dts is not None, container.demux(*streams))


def state_of(path: Path) -> object:
    """A key for caches, which changes when the file does."""
    return state_of_files(split_track(path)[0])


def _check_bare_stream(file: Path, head: bytes) -> None:
    """A bare stream must either begin as a stream does, or be named as one."""
    if file.suffix.lower() in (".jpeg", ".jpg", ".mpo"):  # a photo with its preview or depth map
        raise UnreadableVideoError(f"{file} is not a video")
    if not (_STREAM_START.match(head) or _VIDEO_SUFFIX.fullmatch(file.suffix)):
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


def _video_tracks(file: Path, container: InputContainer) -> list[VideoStream]:
    """The video streams, without cover art and thumbnails, which are marked or have one frame."""
    found = [stream for stream in container.streams.video if not stream.disposition & _ARTWORK]
    if len(found) < 2:
        return found
    unknown = tuple(stream.index for stream in found if not stream.frames)
    moving = _moving_streams(file, state_of(file), unknown) if unknown else ()
    return [stream for stream in found if stream.frames > 1 or stream.index in moving] or found


@lru_cache(maxsize=1024)
def _moving_streams(file: Path, state: object, indices: tuple[int, ...]) -> frozenset[int]:
    """Those of these streams that have more than one frame. `state` only keys the cache."""
    packets: Counter[int] = Counter()
    with _open(file) as container:
        for packet in demux(container, *(container.streams[index] for index in indices)):
            packets[packet.stream.index] += bool(packet.size)
            if all(packets[index] > 1 for index in indices):
                break
    return frozenset(index for index in indices if packets[index] > 1)


def _choose_track(file: Path, tracks: list[VideoStream], track: int | None) -> VideoStream:
    if (track is None and len(tracks) == 1) or (track is not None and track < len(tracks)):
        return tracks[track or 0]
    listed = some_of((f"#{n} ({_describe_track(stream)})" for n, stream in enumerate(tracks)), 16)
    if track is None:
        raise InputError(
            f"{file} has {len(tracks)} video tracks: {listed}; "
            f"name one as {file.name}#N, or with --track N"
        )
    raise InputError(f"{file} has no video track {track}; counted from 0, it has {listed}")


def _describe_track(stream: VideoStream) -> str:
    context, tags = stream.codec_context, {k.lower(): v for k, v in stream.metadata.items()}
    text = f"{context.width} x {context.height}, {context.codec.canonical_name}" if context else "?"
    handler = tags.get("handler_name", "")
    title = tags.get("title") or tags.get("name")
    title = title or ("" if _DEFAULT_HANDLER.fullmatch(handler) else handler)
    return f"{text}, {title[:60]!r}" if title else text
