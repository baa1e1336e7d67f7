"""A video as a stream of timed frames, however long it is."""

import heapq
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
from av.video.reformatter import VideoReformatter

from cabinbench.core import video
from cabinbench.core.clips import check_excerpt, needs_a_rate
from cabinbench.core.errors import InputError, UnreadableVideoError
from cabinbench.core.protocols import Image
from cabinbench.core.timeline import Excerpt
from cabinbench.core.tracks import video_exists

_LOOK_AHEAD = 6  # frames; AVI's timestamps are out of order by fewer


@dataclass(frozen=True)
class Frame:
    time: Fraction
    """Seconds, by the source's own timestamps."""
    picture: Callable[[], Image]
    """Converts it, which is left until it is known to be needed."""
    aspect: float
    length: Fraction = Fraction(0)
    """How long it stays on screen. A live source can't know."""
    arrived: float | None = None
    """By `time.monotonic`, for a live source."""


def check_playable(path: Path, fps: float | None) -> None:
    """Raise now for what would fail on the first frame."""
    if not video_exists(path):
        raise InputError(f"{path}: no such file")
    next(play(path, fps=fps))


def play(path: Path, *, fps: float | None = None) -> Iterator[Frame]:
    """The first frame is at 0. `fps` times a video that has no timestamps."""
    video.check_fps(fps)
    frames = _folder(path, fps) if path.is_dir() else _file(path, fps)
    first = next(frames, None)
    if first is None:
        raise UnreadableVideoError(f"{path} is not a readable video: no frame decodes")
    yield first
    yield from frames


def play_excerpt(path: Path, excerpt: Excerpt, *, fps: float | None) -> Iterator[Frame]:
    """Its start is at 0."""
    for frame in play(path, fps=fps):
        reached = frame.time + frame.length
        start, end = max(frame.time, excerpt.start), min(reached, excerpt.end or reached)
        if start < end:
            yield replace(frame, time=start - excerpt.start, length=end - start)
        if excerpt.end and reached >= excerpt.end:
            return
    check_excerpt(path, excerpt, reached)


def _folder(folder: Path, fps: float | None) -> Iterator[Frame]:
    timeline = video.read_timeline(folder)
    if fps is None:
        raise needs_a_rate(folder)
    length, aspect = 1 / Fraction(str(fps)), timeline.width / timeline.height
    for index, file in enumerate(video.frame_files(folder)):
        yield Frame(index * length, partial(video.read_image, file), aspect, length)


def _file(path: Path, fps: float | None) -> Iterator[Frame]:
    with video.open_video(path) as (container, stream):
        decoded, converter = video.every_frame(path, container, stream), VideoReformatter()
        if container.format.name not in video.RAW_STREAMS and stream.time_base:
            usual = 1 / Fraction(stream.guessed_rate or 25)
            timed = _by_timestamps(decoded, Fraction(stream.time_base), usual)
        elif fps is None:
            raise needs_a_rate(path)
        else:
            length = 1 / Fraction(str(fps))
            timed = ((frame, index * length, length) for index, frame in enumerate(decoded))
        for frame, time, length in timed:
            width, height = video.shown_size(frame, stream)
            yield Frame(time, partial(video.upright_rgb, frame, converter), width / height, length)


def _by_timestamps(
    frames: Iterator[av.VideoFrame], tick: Fraction, usual: Fraction
) -> Iterator[tuple[av.VideoFrame, Fraction, Fraction]]:
    """Each frame, its time and its length. One with no timestamp follows after `usual`."""
    stamped = _in_order(frames)
    frame, origin, time = None, None, Fraction(0)
    for count, (following, stamp) in enumerate(stamped):
        then = time + usual * (count > 0)
        if stamp is not None:
            origin = stamp * tick - then if origin is None else origin
            if stamp * tick - origin < time - 1:  # recordings joined end to end
                origin = stamp * tick - then
            then = max(time, stamp * tick - origin)
        if frame is not None:
            yield frame, time, then - time
        frame, time = following, then
    if frame is not None:
        yield frame, time, (frame.duration or 0) * tick or usual


def _in_order(frames: Iterator[av.VideoFrame]) -> Iterator[tuple[av.VideoFrame, int | None]]:
    """Decoders give frames in display order, but AVI stamps them in coding order."""
    waiting: deque[av.VideoFrame] = deque()
    stamps: list[int] = []

    def oldest() -> tuple[av.VideoFrame, int | None]:
        frame = waiting.popleft()
        return frame, None if frame.pts is None else heapq.heappop(stamps)

    for frame in frames:
        waiting.append(frame)
        if frame.pts is not None:
            heapq.heappush(stamps, frame.pts)
        if len(waiting) > _LOOK_AHEAD:
            yield oldest()
    while waiting:
        yield oldest()
