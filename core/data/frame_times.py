"""Frame numbers as seconds, and how long a video lasts."""

import math
from array import array
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path

import numpy as np

from cabinbench.core.data.time_columns import Interval
from cabinbench.core.data.times import FRAMES, RELATIVE, Time
from cabinbench.core.tracks import names_a_bag
from cabinbench.core.video.clips import needs_a_rate
from cabinbench.core.video.containers import RAW_STREAMS, demux, open_video
from cabinbench.core.video.reader import VideoFile, read_timeline, reader_for
from cabinbench.core.video.timeline import Edges

FrameTime = Callable[[int], Fraction]
"""The second at which a frame appears. The first is frame 0, at 0 s."""


def edges_of(path: Path, fps: float | None) -> Edges:
    """When each frame appears, and when the last one ends. This decodes the whole video."""
    edges = read_timeline(path, fps=fps).edges
    if edges is None:
        raise needs_a_rate(path)
    return edges


def quick_edges(path: Path, fps: float | None) -> Edges:
    """`edges_of`, without decoding if the packets' timestamps show a constant frame rate."""
    is_file = isinstance(reader_for(path), VideoFile)
    return (_steady_edges(path) if is_file else None) or edges_of(path, fps)


def _steady_edges(path: Path) -> Edges | None:
    with open_video(path) as (container, stream):
        if container.format.name in RAW_STREAMS or not stream.time_base:
            return None
        stamps = array("d")
        for packet in demux(container, stream):
            if packet.pts is None or packet.is_discard or not (stamps or packet.is_keyframe):
                return None
            stamps.append(packet.pts)
        tick = Fraction(stream.time_base)
    ticks = np.sort(stamps)
    steps = np.diff(ticks)
    # Steps differ by a tick where the clock is too coarse for the rate, as Matroska's is.
    if not len(steps) or ticks[0] != stamps[0] or not 0 < steps.min() >= steps.max() - 1:
        return None
    return Edges(np.append(ticks, ticks[-1] + steps[-1]) - ticks[0], tick)


def seconds_at_least(path: Path) -> Fraction:
    """A lower bound on a video's length, found without decoding. It is 0 if none can be given."""
    if path.is_dir() or names_a_bag(path):
        return Fraction(0)
    with open_video(path) as (container, stream):
        if container.format.name in RAW_STREAMS or not stream.time_base:
            return Fraction(0)
        first, last, total = math.inf, -math.inf, 0
        for packet in container.demux(stream):
            if packet.pts is not None and not packet.is_discard:
                first, last = min(first, packet.pts), max(last, packet.pts)
                total += packet.duration or 0
        # A clock that jumps or wraps stretches the span, but not the frames' own lengths.
        return int(max(0, min(last - first, total))) * Fraction(stream.time_base)


def frame_time(edges: Edges, frame: int) -> Fraction:
    """The second at which a frame appears. Past the video's end, frames follow at its mean rate."""
    frames, seconds = len(edges) - 1, edges[-1] - edges[0]
    return Fraction(edges[frame] - edges[0] if frame <= frames else seconds * frame / frames)


def frames_as_seconds(time: Time, time_of: FrameTime) -> Time:
    """A frame number as seconds from the start. Any other time is returned as it is."""
    return Time(time_of(int(time.value)), RELATIVE) if time.base == FRAMES else time


def in_seconds(interval: Interval, time_of: FrameTime) -> tuple[Time | None, Time | None]:
    """The start and the end, with no frame number and no duration left."""
    start, end, duration = interval
    if start and duration and start.base == duration.base == FRAMES:
        end, duration = Time(start.value + duration.value, FRAMES), None
    start, end, duration = (t and frames_as_seconds(t, time_of) for t in (start, end, duration))
    return start, Time(start.value + duration.value, start.base) if start and duration else end
