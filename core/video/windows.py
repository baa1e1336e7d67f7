"""The window rule: an alarm could be anywhere in a long video, so all of it is judged."""

import math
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
    """Whether the model has an alarm, and the video lasts two clips or more."""
    window = clip_seconds or card.clip.seconds
    return bool(card.alarm and window and (seconds or 0) >= 2 * window)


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
    frames_spanned = shape.frames * (shape.stride or 0)
    if timeline.edges is None and needs_windows(card, timeline.frames, frames_spanned):
        raise needs_a_rate(video)  # to say when each window starts
    strided = clip_seconds(timeline, shape) if shape.stride else None
    lengths = timeline.seconds, None if strided is None else float(strided)
    if not needs_windows(card, *lengths):
        return WindowedVideo([Window(cut_clip(video, timeline, shape))], *lengths)
    starts, picks = zip(
        *(_counted_windows if shape.stride else _timed_windows)(video, edges, shape), strict=True
    )
    clips = _overlapping_clips(video, timeline, shape, picks)
    return WindowedVideo(map(Window, clips, map(float, starts)), *lengths)


def _timed_windows(video: Video, edges: Edges, shape: ClipShape) -> _StartsAndFrames:
    window = Fraction(str(shape.seconds))
    for start in _limited_starts(video, edges[-1] - edges[0], window):
        yield start, pick_frames(edges.between(edges[0] + start, edges[0] + start + window), shape)


def _counted_windows(video: Video, edges: Edges, shape: ClipShape) -> _StartsAndFrames:
    frames, window = frames_shown(edges), shape.frames * (shape.stride or 1)
    starts = _limited_starts(video, Fraction(max(window, len(frames))), Fraction(window))
    for start in dict.fromkeys(map(int, starts)):
        yield edges[frames[start]] - edges[0], pick_by_stride(frames[start : start + window], shape)


def _limited_starts(video: Video, length: Fraction, window: Fraction) -> list[Fraction]:
    if 2 * length / window > MAX_WINDOWS:
        raise UnreadableVideoError(
            f"{video} is over the limit of {MAX_WINDOWS:,} windows; divide it"
        )
    return window_starts(length, window)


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
