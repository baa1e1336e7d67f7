"""A video as a stream of timed frames, however long it is."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from av.video.reformatter import VideoReformatter

from cabinbench.core.errors import InputError
from cabinbench.core.heap import release_freed_memory
from cabinbench.core.tracks import video_exists
from cabinbench.core.video import reader
from cabinbench.core.video.clips import check_excerpt, needs_a_rate
from cabinbench.core.video.containers import open_video
from cabinbench.core.video.decoding import decode_on_threads, read_frames
from cabinbench.core.video.timeline import Excerpt, LazyPicture, in_seconds

if TYPE_CHECKING:
    from cabinbench.core.video.ros_cameras import RosOrigin


@dataclass(frozen=True)
class Frame:
    """One frame of a file or of a live source."""

    time: Fraction
    """Seconds, by the source's own timestamps."""
    picture: LazyPicture
    aspect: float
    length: Fraction = Fraction(0)
    """How long it stays on screen. A live source can't know."""
    arrived: float | None = None
    """When a live source received it, by `time.monotonic`."""
    pixel_aspect: Fraction | None = None
    """A pixel's width over its height, where the source gives it exactly."""
    ros: "RosOrigin | None" = None


def check_playable(path: Path, fps: float | None) -> None:
    """Raise now for what would fail on the first frame."""
    if not video_exists(path):
        raise InputError(f"{path}: no such file")
    next(play(path, fps=fps))


def play(path: Path, *, fps: float | None = None, threaded: bool = False) -> Iterator[Frame]:
    """Every frame, timed from 0. `fps` is used only if the video has no timestamps.

    `threaded` decodes several frames at once, which a live loop has no cores to spare for.
    """
    reader.check_fps(fps)
    if bag := reader.bag_video(path):
        for shown, since, until in bag.timed_frames():
            origin, square = bag.origin_of(shown), Fraction(1)
            yield Frame(
                since, shown.picture, shown.size.aspect, until - since, None, square, origin
            )
        return
    if path.is_dir():
        yield from play_excerpt(path, Excerpt(Fraction(0), None), fps=fps)
        return
    with open_video(path) as (container, stream):
        if threaded:
            decode_on_threads(container, stream)
            release_freed_memory()  # reading an MP4's index takes three times what is kept of it
        (frames, tick), converter = read_frames(path, container, stream), VideoReformatter()
        if tick is None and fps is None:
            raise needs_a_rate(path)
        tick = tick or 1 / Fraction(str(fps))
        for (frame, pixel_aspect, _), start, end in frames:
            size, time = reader.size_of(frame, pixel_aspect), in_seconds(start, tick)
            picture = partial(reader.upright_rgb, frame, converter)
            length = in_seconds(end, tick) - time
            yield Frame(time, picture, size.aspect, length, pixel_aspect=size.pixel_aspect)


def play_excerpt(path: Path, excerpt: Excerpt, *, fps: float | None) -> Iterator[Frame]:
    """An excerpt's frames, timed from 0. A file is decoded whole once; later excerpts only seek."""
    timeline = reader.read_timeline(path, fps=fps)
    if timeline.edges is None:
        raise needs_a_rate(path)
    check_excerpt(path, excerpt, length := timeline.edges[-1])
    end = min(length, excerpt.end or length)
    first = bisect_right(timeline.edges, excerpt.start) - 1
    last = bisect_left(timeline.edges, end) - 1
    edges = timeline.edges.between(excerpt.start, end)
    bag = reader.bag_video(path)
    origin = bag.origin_of(next(bag.frames_from(timeline, first))) if bag else None
    for index, picture in reader.pictures_between(path, timeline, first, max(first, last)):
        if shown := edges[index + 1] - edges[index]:
            size, time = timeline.size_at(index), edges[index] - excerpt.start
            yield Frame(time, picture, size.aspect, shown, None, size.pixel_aspect, origin)
