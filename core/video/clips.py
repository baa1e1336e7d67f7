"""The clip rule: which frames of a video make the model's clip, and at what size."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from cabinbench.core.errors import InputError, UnreadableVideoError
from cabinbench.core.extras import require
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.protocols import Alteration, Clip, Clips, Image
from cabinbench.core.video.reader import Video, read_pictures, read_timeline
from cabinbench.core.video.timeline import Excerpt, Timeline

_ROUNDING = Fraction(1, 2)  # an end that was noted to the nearest second


def read_clip(
    video: Video, shape: ClipShape, *, fps: float | None = None, excerpt: Excerpt | None = None
) -> Clip:
    """The model's clip from the middle of a video, or of an excerpt of it."""
    return cut_clip(video, timeline_for(video, shape, fps=fps, excerpt=excerpt), shape)


def timeline_for(
    video: Video, shape: ClipShape, *, fps: float | None = None, excerpt: Excerpt | None = None
) -> Timeline:
    """The video's timeline, narrowed to the excerpt. It raises if times are needed but lacking."""
    timeline = read_timeline(video, fps=fps)
    if (edges := timeline.edges) is None and (shape.seconds is not None or excerpt):
        raise needs_a_rate(video)
    if edges is None or excerpt is None:
        return timeline
    check_excerpt(video, excerpt, edges[-1] - edges[0])
    end = min(edges[-1], edges[0] + excerpt.end) if excerpt.end else edges[-1]
    return replace(timeline, edges=edges.between(edges[0] + excerpt.start, end))


def check_excerpt(video: Video, excerpt: Excerpt, length: Fraction) -> None:
    if excerpt.start >= length or (excerpt.end or 0) > length + _ROUNDING:
        raise UnreadableVideoError(f"{video} ends at {float(length):.2f} s, short of {excerpt} s")


def cut_clip(video: Video, timeline: Timeline, shape: ClipShape) -> Clip:
    """The model's clip from the middle of a timeline that has been read already."""
    clip: Clip = cut_altered(video, timeline, shape, [unaltered])[0]
    return clip


def unaltered(picture: Image, time: float, aspect: float) -> Image:
    return picture


def cut_altered(
    video: Video, timeline: Timeline, shape: ClipShape, changes: Sequence[Alteration]
) -> Clips:
    """The clip under each change, which is made to the video's own frames before scaling."""
    edges = timeline.edges_or_indices
    indices = pick_frames(edges, shape)
    clips = np.empty((len(changes), *shape.dims), np.uint8)
    for index, picture in read_pictures(video, timeline, set(indices)):
        time, places = float(edges[index] - edges[0]), np.equal(indices, index)
        aspect = timeline.size_at(index).aspect
        for clip, change in zip(clips, changes, strict=True):
            clip[places] = fit_picture(change(picture, time, aspect), shape, aspect=aspect)
    return clips


def needs_a_rate(video: Video) -> InputError:
    return InputError(f"{video} has no timestamps; give its frame rate with --fps")


def pick_frames(edges: Sequence[Fraction], shape: ClipShape) -> list[int]:
    """Cut the middle `seconds` into equal parts; take the frame on screen at each part's middle.

    `edges` are the frames' start times, then the end of the last.
    """
    length = edges[-1] - edges[0]
    span = length if shape.seconds is None else min(length, Fraction(str(shape.seconds)))
    start = edges[0] + (length - span) / 2
    return [bisect_right(edges, start + offset) - 1 for offset in middles(span, shape.frames)]


def middles(span: Fraction, parts: int) -> list[Fraction]:
    """The middle of each of a span's equal parts."""
    return [span * (2 * part + 1) / (2 * parts) for part in range(parts)]


def size_before_crop(shape: ClipShape, aspect: float) -> tuple[int, int]:
    """The width and height that a whole frame is scaled to."""
    width, height = shape.width, shape.height
    if shape.fit == "stretch":
        return width, height
    return max(width, round(height * aspect)), max(height, round(width / aspect))


def fit_picture(picture: Image, shape: ClipShape, *, aspect: float) -> Image:
    """Scale and crop to the model's size. `aspect` is width over height as a player shows it."""
    width, height = size_before_crop(shape, aspect)
    top, left = (height - shape.height) // 2, (width - shape.width) // 2
    return scale_and_cut(picture, shape, (width, height), top=top, left=left)


def scale_and_cut(
    picture: Image, shape: ClipShape, size: tuple[int, int], *, top: int, left: int
) -> Image:
    require("cv2", "scaling video")
    import cv2

    method = cv2.INTER_AREA if shape.resize == "area" else cv2.INTER_LINEAR
    scaled = cv2.resize(picture, size, interpolation=method)
    return np.asarray(scaled[top : top + shape.height, left : left + shape.width], np.uint8)
