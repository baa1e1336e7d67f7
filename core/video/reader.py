"""Videos as timed, upright RGB pictures.

Each kind of video has a `VideoReader`, and `reader_for` chooses it. The one for files is here.
"""

import math
from array import array
from bisect import bisect_right
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream

from cabinbench.core.bags.files import require_ros_messages
from cabinbench.core.errors import InputError, UnreadableVideoError
from cabinbench.core.protocols import Image
from cabinbench.core.tracks import names_a_bag
from cabinbench.core.video.colours import to_rgb
from cabinbench.core.video.containers import RAW_STREAMS, open_video
from cabinbench.core.video.decoding import (
    checksum,
    decode_all,
    decode_from,
    decode_on_threads,
    read_frames,
)
from cabinbench.core.video.frame_folders import FrameFolder
from cabinbench.core.video.in_memory import FramesInMemory
from cabinbench.core.video.timeline import (
    Edges,
    KeyFrame,
    LazyPicture,
    Place,
    Size,
    Timeline,
)
from cabinbench.core.video.timeline_cache import TIMELINES

if TYPE_CHECKING:
    from cabinbench.core.video.bags import BagVideo

Video = Path | FramesInMemory

_KEYS_APART = 50  # frames; closer key frames aren't worth remembering


class VideoReader(Protocol):
    """What each kind of video provides."""

    def timeline(self) -> Timeline:
        """Check the whole video, and say when each of its frames is on screen."""

    def has_timestamps(self) -> bool:
        """Answer without decoding. Raise if it isn't clear which video is meant."""

    def pictures_from(self, timeline: Timeline, first: int) -> Iterator[LazyPicture]:
        """Every frame from the index `first` on."""


def reader_for(video: Video) -> VideoReader:
    if isinstance(video, FramesInMemory):
        return video
    return bag_video(video) or (FrameFolder(video) if video.is_dir() else VideoFile(video))


def bag_video(path: Path) -> "BagVideo | None":
    """The reader of a bag's camera, or None if the address names no bag."""
    if not names_a_bag(path):
        return None
    require_ros_messages("reading a bag")
    from cabinbench.core.video.bags import BagVideo

    return BagVideo(path)


def read_timeline(video: Video, *, fps: float | None = None) -> Timeline:
    """When each frame is on screen. `fps` is used only if the video has no timestamps."""
    check_fps(fps)
    timeline = reader_for(video).timeline()
    if timeline.edges is not None or fps is None:
        return timeline
    return replace(timeline, edges=Edges.evenly(timeline.frames, 1 / Fraction(str(fps))))


def check_fps(fps: float | None) -> None:
    if fps is not None and not 0 < fps < 1e6:
        raise InputError(f"--fps must be a number above 0, not {fps}")


def read_pictures(
    video: Video, timeline: Timeline, indices: Collection[int]
) -> Iterator[tuple[int, Image]]:
    """The frames with these indices, in order, one at a time."""
    wanted = set(indices)
    for index, picture in pictures_between(video, timeline, min(wanted), max(wanted)):
        if index in wanted:
            yield index, picture()


def pictures_between(
    video: Video, timeline: Timeline, first: int, last: int
) -> Iterator[tuple[int, LazyPicture]]:
    """Each frame from `first` to `last`, with its index."""
    for index, picture in enumerate(reader_for(video).pictures_from(timeline, first), first):
        yield index, picture
        if index == last:
            return
    raise UnreadableVideoError(f"{video} changed while it was being read")


class VideoFile(NamedTuple):
    """The `VideoReader` of a file that FFmpeg decodes. `path` may name a track."""

    path: Path

    def timeline(self) -> Timeline:
        return TIMELINES.get(self.path, partial(_file_timeline, self.path))

    def has_timestamps(self) -> bool:
        with suppress(UnreadableVideoError), open_video(self.path) as (container, _):
            return container.format.name not in RAW_STREAMS
        return True  # a file that won't open is reported when it is decoded

    def pictures_from(self, timeline: Timeline, first: int) -> Iterator[LazyPicture]:
        converter, wanted = VideoReformatter(), first
        # Not every container seeks truly. If one strays, the rest is decoded from the file's start.
        for index, frame in chain(self._seek(timeline, first), self._decode_from_start()):
            if index == wanted:
                yield partial(upright_rgb, frame, converter)
                wanted += 1

    def _seek(self, timeline: Timeline, first: int) -> Iterator[tuple[int, av.VideoFrame]]:
        """The frames from the last key frame up to `first`, while their timestamps are right."""
        before = bisect_right(timeline.keys, first, key=lambda key: key.frame)
        if not before:
            return
        key, stamps = timeline.keys[before - 1], timeline.stamps
        with suppress(UnreadableVideoError), open_video(self.path) as (container, stream):
            decode_on_threads(container, stream)
            frames = decode_from(self.path, container, stream, key)
            for index, frame in zip(range(key.frame, timeline.frames), frames, strict=False):
                # No comparison with NaN holds, so a frame with no timestamp passes.
                if stamps is not None and abs(_stamp_of(frame) - stamps[index]) > 0:
                    break
                yield index, frame

    def _decode_from_start(self) -> Iterator[tuple[int, av.VideoFrame]]:
        with open_video(self.path) as (container, stream):
            decode_on_threads(container, stream)
            yield from enumerate(item.frame for item in decode_all(self.path, container, stream))


def upright_rgb(frame: av.VideoFrame, converter: VideoReformatter) -> Image:
    """The frame as a player shows it. Keep one `converter` for a stream, as making one is slow."""
    picture = to_rgb(frame, converter)
    unmirrored = picture[::-1] if is_mirrored(frame) else picture
    return np.ascontiguousarray(np.rot90(unmirrored, quarter_turns(frame)), np.uint8)


def shown_size(frame: av.VideoFrame, stream: VideoStream) -> tuple[int, int]:
    """Width and height as a player shows them."""
    size = size_of(frame, Fraction(stream.sample_aspect_ratio or 1))
    return size.width, size.height


def size_of(frame: av.VideoFrame, pixel_aspect: Fraction) -> Size:
    """The frame's size once it is upright. `pixel_aspect` is that of the frame as it is stored."""
    width, height = max(1, round(frame.width * pixel_aspect)), frame.height
    if quarter_turns(frame) % 2:
        return Size(height, width, 1 / pixel_aspect)
    return Size(width, height, pixel_aspect)


def quarter_turns(frame: av.VideoFrame) -> int:
    return round(frame.rotation / 90) % 4


def is_mirrored(frame: av.VideoFrame) -> bool:
    # `frame.side_data` would make a cycle, which keeps each frame until a collection.
    stored = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if stored is None:
        return False
    return bool(np.linalg.det(np.frombuffer(bytes(stored), np.int32).reshape(3, 3)[:2, :2]) < 0)


def _file_timeline(path: Path) -> Timeline:
    ticks, stamps = array("d", [0]), array("d")
    keys: list[KeyFrame] = []
    sizes: list[tuple[int, Size]] = []
    with open_video(path) as (container, stream):
        frames, tick = read_frames(path, container, stream)
        for index, ((frame, pixel_aspect, _), _, end) in enumerate(frames):
            ticks.append(end)
            stamps.append(_stamp_of(frame))
            size = size_of(frame, pixel_aspect)
            if not sizes or size != sizes[-1][1]:
                sizes.append((index, size))
            if frame.key_frame and index >= _KEYS_APART + (keys[-1].frame if keys else 0):
                place = frame.opaque
                if isinstance(place, Place) and place.position >= 0:
                    keys.append(KeyFrame(index, place, checksum(frame)))
    width, height, _ = sizes[0][1]
    edges, own = (Edges(np.asarray(ticks), tick), np.asarray(stamps)) if tick else (None, None)
    return Timeline(len(stamps), width, height, edges, own, keys, sizes)


def _stamp_of(frame: av.VideoFrame) -> float:
    return math.nan if frame.pts is None else frame.pts
