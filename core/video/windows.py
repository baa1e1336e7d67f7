"""The window rule: an alarm could be anywhere in a long video, so all of it is judged."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from cabinbench.core.errors import UnreadableVideoError
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.description import ModelCard
from cabinbench.core.protocols import Clip, Image
from cabinbench.core.video.clips import (
    clip_seconds,
    cut_clip,
    fit_picture,
    frames_shown,
    needs_a_rate,
    pick_by_stride,
    pick_frames,
    timeline_for,
)
from cabinbench.core.video.reader import Video, read_pictures
from cabinbench.core.video.timeline import Edges, Excerpt, Timeline

MAX_WINDOWS = 100_000
DEFAULT_RATE = 5.0
"""The windows a second that the live loop judges, unless it is told otherwise."""

_StartsAndFrames = Iterator[tuple[Fraction, list[int]]]


@dataclass(frozen=True)
class Window:
    """One clip of a video that is judged."""

    clip: Clip
    start: float | None = None
    """Seconds into the video. None where the video is judged as one clip."""


@dataclass(frozen=True)
class WindowedVideo:
    """All the clips by which one video is judged."""

    windows: Iterable[Window]
    """They may be decoded as they are asked for, and can then be read only once."""
    seconds: float | None = None
    """None for a video with no timestamps."""
    clip_seconds: float | None = None
    """How long one clip lasts, where the model has a `stride` and so that depends on the video."""


def needs_windows(
    card: ModelCard, seconds: float | None, clip_seconds: float | None = None
) -> bool:
    """Whether the model has an alarm, and the video lasts two clips or more.

    If an alarm takes several windows in a row, a video that holds that many needs them too.
    """
    window = clip_seconds or card.clip.seconds
    if not (card.alarm and window and seconds):
        return False
    in_a_row = (card.longest_row - 1) * _live_step(card, Fraction(str(window)))
    return seconds >= 2 * window or 0 < in_a_row <= seconds - window + 1e-9


def _live_step(card: ModelCard, window: Fraction) -> Fraction:
    """The seconds between the live loop's windows. A streaming model gives one at each step."""
    if card.state:
        return window * card.state.frames / card.clip.frames
    return 1 / Fraction(str(DEFAULT_RATE))


def window_starts(length: Fraction, window: Fraction) -> list[Fraction]:
    """Windows start half a window apart, and the last one ends where the video does."""
    last, step = length - window, window / 2
    return [min(last, number * step) for number in range(math.ceil(last / step) + 1)]


def read_windows(
    video: Video, card: ModelCard, *, fps: float | None = None, excerpt: Excerpt | None = None
) -> WindowedVideo:
    """One clip from the middle, or windows that cover the video if it needs them."""
    timeline = timeline_for(video, card.clip, fps=fps, excerpt=excerpt)
    shape, edges = card.clip, timeline.edges_or_indices
    is_long = timeline.frames >= 2 * shape.frames * (shape.stride or math.inf)
    if timeline.edges is None and card.alarm and is_long:
        raise needs_a_rate(video)  # to say when each window starts
    strided = clip_seconds(timeline, shape) if shape.stride else None
    lengths = timeline.seconds, None if strided is None else float(strided)
    if not needs_windows(card, *lengths):
        return WindowedVideo([Window(cut_clip(video, timeline, shape))], *lengths)
    window = strided or Fraction(str(shape.seconds))
    # `windows_in_a_row` counts the live loop's windows, so those are then the ones to cut.
    live_step = _live_step(card, window) if card.longest_row > 1 else None
    if (edges[-1] - edges[0]) / (live_step or window / 2) > MAX_WINDOWS:
        raise UnreadableVideoError(
            f"{video} is over the limit of {MAX_WINDOWS:,} windows; divide it"
        )
    windows = (_counted_windows if shape.stride else _timed_windows)(edges, card, live_step)
    starts, picks = zip(*windows, strict=True)
    clips = _overlapping_clips(video, timeline, shape, picks)
    return WindowedVideo(map(Window, clips, map(float, starts)), *lengths)


def _steps_up_to(last: Fraction, step: Fraction) -> list[Fraction]:
    return [number * step for number in range(max(0, last // step) + 1)]


def _timed_windows(edges: Edges, card: ModelCard, live_step: Fraction | None) -> _StartsAndFrames:
    length, window = edges[-1] - edges[0], Fraction(str(card.clip.seconds))
    starts = (
        _steps_up_to(length - window, live_step) if live_step else window_starts(length, window)
    )
    for start in starts:
        own = edges.between(edges[0] + start, edges[0] + start + window)
        yield start, pick_frames(own, card.clip)


def _counted_windows(edges: Edges, card: ModelCard, live_step: Fraction | None) -> _StartsAndFrames:
    frames, stride = frames_shown(edges), card.clip.stride or 1
    window = card.clip.frames * stride
    spare = max(0, len(frames) - window)
    if live_step and card.state:
        firsts = list(range(0, spare + 1, card.state.frames * stride))
    elif live_step:
        times = _steps_up_to(edges[frames[spare]] - edges[0], live_step)
        firsts = [max(0, bisect_left(edges, edges[0] + time) - frames[0]) for time in times]
    else:
        starts = window_starts(Fraction(spare + window), Fraction(window))
        firsts = list(dict.fromkeys(map(int, starts)))
    if card.state or not live_step:
        times = [edges[frames[first]] - edges[0] for first in firsts]
    for time, first in zip(times, firsts, strict=True):
        yield time, pick_by_stride(frames[first : first + window], card.clip)


def _overlapping_clips(
    video: Video, timeline: Timeline, shape: ClipShape, picks: Sequence[Sequence[int]]
) -> Iterator[Clip]:
    """Each frame is scaled once, and kept only while a later window may use it."""
    pictures = read_pictures(video, timeline, {index for indices in picks for index in indices})
    scaled: dict[int, Image] = {}
    for indices in picks:
        scaled = {index: frame for index, frame in scaled.items() if index >= indices[0]}
        while indices[-1] not in scaled:
            index, picture = next(pictures)
            scaled[index] = fit_picture(picture, shape, aspect=timeline.size_at(index).aspect)
        yield np.stack([scaled[index] for index in indices])
