"""Videos as timed, upright RGB pictures: files that FFmpeg decodes, and folders of frames."""

import math
import threading
from array import array
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import islice
from pathlib import Path

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream
from PIL import Image as Pillow
from PIL import ImageOps

from cabinbench.core.errors import InputError, UnreadableVideoError, cause_of
from cabinbench.core.protocols import Image
from cabinbench.core.video.colours import to_rgb
from cabinbench.core.video.containers import MAX_FRAME_PIXELS as MAX_FRAME_PIXELS
from cabinbench.core.video.containers import RAW_STREAMS, open_video, state_of
from cabinbench.core.video.decoding import checksum, decode_all, decode_from, read_frames
from cabinbench.core.video.frame_folders import IMAGE_SUFFIXES as IMAGE_SUFFIXES
from cabinbench.core.video.frame_folders import frame_files as frame_files
from cabinbench.core.video.frame_folders import frame_names
from cabinbench.core.video.in_memory import FramesInMemory
from cabinbench.core.video.timeline import Edges, KeyFrame, Place, Size, Timeline

Video = Path | FramesInMemory

_KEYS_APART = 50  # frames; closer key frames aren't worth remembering


class _Timelines:
    """The latest files' timelines, or why they have none: a list may take many clips from each."""

    BUDGET, OVERHEAD = 8_000_000, 200  # in frames, of about 20 bytes each

    def __init__(self) -> None:
        self._kept: dict[object, Timeline | str] = {}
        self._frames, self._lock = 0, threading.Lock()

    def get(self, path: Path) -> Timeline:
        key = path, state_of(path)
        if (found := self._kept.get(key)) is None:
            try:
                found = _file_timeline(path)
            except UnreadableVideoError as error:
                found = str(error)
        with self._lock:
            self._frames += 0 if self._kept.pop(key, None) else self._weight(found)
            self._kept[key] = found
            while self._frames > self.BUDGET and len(self._kept) > 1:
                self._frames -= self._weight(self._kept.pop(next(iter(self._kept))))
        if isinstance(found, str):
            raise UnreadableVideoError(found)
        return found

    def _weight(self, found: Timeline | str) -> int:
        return self.OVERHEAD + (0 if isinstance(found, str) else found.frames)


_TIMELINES = _Timelines()


def read_timeline(path: Video, *, fps: float | None = None) -> Timeline:
    """`fps` times the frames of a video that has no timestamps; others ignore it."""
    check_fps(fps)
    if isinstance(path, FramesInMemory):
        return path.timeline()
    timeline = _folder_timeline(path) if path.is_dir() else _TIMELINES.get(path)
    if timeline.edges is not None or fps is None:
        return timeline
    return replace(timeline, edges=Edges.evenly(timeline.frames, 1 / Fraction(str(fps))))


def check_fps(fps: float | None) -> None:
    if fps is not None and not 0 < fps < 1e6:
        raise InputError(f"--fps must be a number above 0, not {fps}")


def has_timestamps(path: Video) -> bool:
    """Found without decoding. A file that won't open is left for the decoder to report.

    An ambiguous file or folder raises, so that a long job stops before it starts.
    """
    if isinstance(path, FramesInMemory):
        return path.frame_seconds is not None
    if path.is_dir():
        frame_names(path)
        return False
    with suppress(UnreadableVideoError), open_video(path) as (container, _):
        return container.format.name not in RAW_STREAMS
    return True


def read_pictures(
    path: Video, timeline: Timeline, indices: Collection[int]
) -> Iterator[tuple[int, Image]]:
    """The frames with these indices, in order, one at a time."""
    wanted = set(indices)
    for index, picture in pictures_between(path, timeline, min(wanted), max(wanted)):
        if index in wanted:
            yield index, picture()


def pictures_between(
    path: Video, timeline: Timeline, first: int, last: int
) -> Iterator[tuple[int, Callable[[], Image]]]:
    """Each frame from `first` to `last`, as its index and a function that converts it."""
    if isinstance(path, FramesInMemory):
        yield from ((index, path.pixels[index].copy) for index in range(first, last + 1))
        return
    if path.is_dir():
        for index, name in enumerate(frame_names(path)[first : last + 1], first):
            yield index, partial(read_image, path / name)
            if index == last:
                return
    else:
        converter = VideoReformatter()
        for index, frame in _frames_from(path, timeline, first):
            if index == first:
                yield index, partial(upright_rgb, frame, converter)
                if index == last:
                    return
                first += 1
    raise UnreadableVideoError(f"{path} changed while it was being read")


def _frames_from(path: Path, timeline: Timeline, first: int) -> Iterator[tuple[int, av.VideoFrame]]:
    """From `first` or earlier. Not every container seeks truly, so one that strays is decoded
    again from its start.
    """
    if before := bisect_right(timeline.keys, first, key=lambda key: key.frame):
        key, stamps = timeline.keys[before - 1], timeline.stamps
        with suppress(UnreadableVideoError), open_video(path) as (container, stream):
            frames = islice(decode_from(path, container, stream, key), timeline.frames - key.frame)
            for index, frame in enumerate(frames, key.frame):
                # No comparison with NaN holds, so a frame with no timestamp passes.
                if stamps is not None and abs(_stamp_of(frame) - stamps[index]) > 0:
                    break
                yield index, frame
    with open_video(path) as (container, stream):
        yield from enumerate(item.frame for item in decode_all(path, container, stream))


def upright_rgb(frame: av.VideoFrame, converter: VideoReformatter) -> Image:
    """Setting a converter up costs more than using it, so callers keep one for each stream."""
    picture = to_rgb(frame, converter)
    unmirrored = picture[::-1] if is_mirrored(frame) else picture
    return np.ascontiguousarray(np.rot90(unmirrored, quarter_turns(frame)), np.uint8)


def shown_size(frame: av.VideoFrame, stream: VideoStream) -> tuple[int, int]:
    """Width and height as a player shows them."""
    size = size_of(frame, Fraction(stream.sample_aspect_ratio or 1))
    return size.width, size.height


def size_of(frame: av.VideoFrame, pixel_aspect: Fraction) -> Size:
    """`pixel_aspect` is that of the frame as it is stored."""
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


def _folder_timeline(folder: Path) -> Timeline:
    names = frame_names(folder)
    if not names:
        raise UnreadableVideoError(f"{folder} is not a video: it is a folder with no pictures")
    height, width, _ = read_image(folder / names[0]).shape
    return Timeline(len(names), width, height, None)


def read_image(path: Path) -> Image:
    try:
        with Pillow.open(path) as stored:
            if stored.width * stored.height > MAX_FRAME_PIXELS:
                raise UnreadableVideoError(f"{path} is over the limit of 8192 x 8192")
            upright = ImageOps.exif_transpose(stored) or stored
            if upright.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it
                upright = Pillow.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
            return np.asarray(upright.convert("RGB"))
    except (OSError, Pillow.DecompressionBombError) as error:
        raise UnreadableVideoError(f"{path} is not a readable picture: {cause_of(error)}") from None
