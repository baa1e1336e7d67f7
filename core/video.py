"""Videos as timed, upright RGB pictures: files that FFmpeg decodes, and folders of frames."""

import math
import re
from array import array
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream
from PIL import Image as Pillow
from PIL import ImageOps

from cabinbench.core.containers import MAX_FRAME_PIXELS as MAX_FRAME_PIXELS
from cabinbench.core.containers import RAW_STREAMS as RAW_STREAMS
from cabinbench.core.containers import open_video as open_video
from cabinbench.core.containers import state_of
from cabinbench.core.errors import InputError, UnreadableVideoError, cause_of
from cabinbench.core.protocols import Image
from cabinbench.core.timeline import Edges, Timeline

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
_SEEK_PAST = 300  # frames


def read_timeline(path: Path, *, fps: float | None = None) -> Timeline:
    """`fps` times the frames of a video that has no timestamps; others ignore it."""
    check_fps(fps)
    timeline = _folder_timeline(path) if path.is_dir() else _file_timeline(path, state_of(path))
    if timeline.edges is not None or fps is None:
        return timeline
    return replace(timeline, edges=Edges.evenly(timeline.frames, 1 / Fraction(str(fps))))


def check_fps(fps: float | None) -> None:
    if fps is not None and not 0 < fps < 1e6:
        raise InputError(f"--fps must be a number above 0, not {fps}")


def has_timestamps(path: Path) -> bool:
    """Found without decoding. A file that won't open is left for the decoder to report.

    One whose track isn't clear raises, so that a long job stops before it starts.
    """
    if path.is_dir():
        return False
    with suppress(UnreadableVideoError), open_video(path) as (container, _):
        return container.format.name not in RAW_STREAMS
    return True


def read_pictures(
    path: Path, timeline: Timeline, indices: Collection[int]
) -> Iterator[tuple[int, Image]]:
    """The frames with these indices, in order, one at a time."""
    if path.is_dir():
        files = frame_files(path)
        yield from ((index, read_image(files[index])) for index in sorted(indices))
        return
    wanted, converter = sorted(indices), VideoReformatter()
    for index, frame in _frames_from(path, timeline, wanted[0]):
        if index == wanted[0]:
            yield wanted.pop(0), upright_rgb(frame, converter)
        if not wanted:
            return
    raise UnreadableVideoError(f"{path} changed while it was being read")


def _frames_from(path: Path, timeline: Timeline, first: int) -> Iterator[tuple[int, av.VideoFrame]]:
    """From `first` or earlier. Not every container seeks truly, so one that strays is decoded
    again from its start.
    """
    if timeline.stamps is not None and first > _SEEK_PAST:
        with suppress(UnreadableVideoError), open_video(path) as (container, stream):
            container.seek(int(timeline.stamps[first]), stream=stream)
            index = None
            for frame in container.decode(stream):
                if index is None:
                    index = int(np.searchsorted(timeline.stamps, frame.pts or 0))
                    if index > first or not frame.key_frame:
                        break
                if index >= timeline.frames or frame.pts != timeline.stamps[index]:
                    break
                yield index, frame
                index += 1
    with open_video(path) as (container, stream):
        yield from enumerate(container.decode(stream))


def upright_rgb(frame: av.VideoFrame, converter: VideoReformatter) -> Image:
    """Setting a converter up costs more than using it, so callers keep one for each stream."""
    picture = converter.reformat(frame, format="rgb24", threads=1).to_ndarray()
    unmirrored = picture[::-1] if _is_mirrored(frame) else picture
    return np.ascontiguousarray(np.rot90(unmirrored, quarter_turns(frame)), np.uint8)


def shown_size(frame: av.VideoFrame, stream: VideoStream) -> tuple[int, int]:
    """Width and height as a player shows them."""
    width, height = round(frame.width * (stream.sample_aspect_ratio or 1)), frame.height
    return (height, width) if quarter_turns(frame) % 2 else (width, height)


def frame_files(folder: Path) -> list[Path]:
    """A folder's pictures, with 2.jpg before 10.jpg."""
    files = [
        file
        for file in folder.iterdir()
        if file.suffix.lower() in IMAGE_SUFFIXES and not file.name.startswith(".")
    ]
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(30), file.name))


@lru_cache(maxsize=8)  # a list may take many clips from one long file
def _file_timeline(path: Path, state: object) -> Timeline:
    with open_video(path) as (container, stream):
        stamps = array("d")
        for frame in every_frame(path, container, stream):
            stamps.append(math.nan if frame.pts is None else frame.pts)
            last = frame
        if not stamps:
            raise UnreadableVideoError(f"{path} is not a readable video: no frame decodes")
        if len(stamps) == 1 and container.format.name == "jpeg_pipe":
            raise UnreadableVideoError(f"{path} is not a video")
        width, height = shown_size(last, stream)
        if container.format.name in RAW_STREAMS or not stream.time_base:
            return Timeline(len(stamps), width, height, None)
        own = np.asarray(stamps)
        edges = Edges.stamped(own, last.duration or 0, Fraction(stream.time_base))
        return Timeline(len(own), width, height, edges, own if (np.diff(own) > 0).all() else None)


def every_frame(
    path: Path, container: InputContainer, stream: VideoStream
) -> Iterator[av.VideoFrame]:
    """Decode to the end, and refuse a file that is damaged or stops short of its stated length.

    Damage to the very last frame passes, since a recorder may stop in the middle of one.
    """
    reached, count, damaged = 0.0, 0, False
    for packet in container.demux():
        if packet.pts is not None and packet.time_base:
            reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream.index == stream.index:
            if packet.is_corrupt or (damaged and packet.size):
                raise UnreadableVideoError(f"{path} is cut off or damaged at {reached:.1f} s")
            frames = stream.decode(packet)
            damaged = any(frame.is_corrupt for frame in frames)
            count += len(frames)
            yield from frames
    stated = (container.duration or 0) / av.time_base
    length = reached - (container.start_time or 0) / av.time_base
    # Not every container says how long its last frame lasts.
    if count and reached and stated - reached > max(0.25, 0.02 * length, 2 * length / count):
        raise UnreadableVideoError(f"{path} is cut off: it ends at {reached:.1f} of {stated:.1f} s")


def quarter_turns(frame: av.VideoFrame) -> int:
    return round(frame.rotation / 90) % 4


def _is_mirrored(frame: av.VideoFrame) -> bool:
    # `frame.side_data` would make a cycle, which keeps each frame until a collection.
    stored = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if stored is None:
        return False
    return bool(np.linalg.det(np.frombuffer(bytes(stored), np.int32).reshape(3, 3)[:2, :2]) < 0)


def _folder_timeline(folder: Path) -> Timeline:
    files = frame_files(folder)
    if not files:
        raise UnreadableVideoError(f"{folder} is not a video: it is a folder with no pictures")
    height, width, _ = read_image(files[0]).shape
    return Timeline(len(files), width, height, None)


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
