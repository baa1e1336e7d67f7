"""The clip rule: which frames of a video make the model's clip, and at what size."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from cabinbench.core.errors import InputError, UnreadableVideoError
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.placement import Placement, place
from cabinbench.core.protocols import Alteration, Clip, Clips, Image
from cabinbench.core.resizing import resize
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

    `edges` are the frames' start times, then the end of the last. With a `stride`, frames are
    counted and their times don't matter.
    """
    if shape.stride:
        return pick_by_stride(frames_shown(edges), shape)
    length = edges[-1] - edges[0]
    span = length if shape.seconds is None else min(length, Fraction(str(shape.seconds)))
    start = edges[0] + (length - span) / 2
    return [bisect_right(edges, start + offset) - 1 for offset in middles(span, shape.frames)]


def pick_by_stride(frames: range, shape: ClipShape) -> list[int]:
    """Every Nth of the middle frames. If there are too few, the clip is spread over them all."""
    assert shape.stride
    spare = len(frames) - (shape.frames - 1) * shape.stride
    if spare > 0:
        return list(frames[spare // 2 :: shape.stride][: shape.frames])
    return [frames[int(middle)] for middle in middles(Fraction(len(frames)), shape.frames)]


def frames_shown(edges: Sequence[Fraction]) -> range:
    """The indices of a timeline's frames, without those that lie outside its excerpt."""
    return range(bisect_right(edges, edges[0]) - 1, bisect_left(edges, edges[-1]))


def frame_rate(timeline: Timeline) -> Fraction | None:
    """The mean frames a second. None if the video has no timestamps."""
    if timeline.edges is None:
        return None
    whole = replace(timeline.edges, limits=None)
    return timeline.frames / Fraction(whole[-1] - whole[0])


def clip_seconds(timeline: Timeline, shape: ClipShape) -> Fraction | None:
    """How long a clip of this video lasts. None if it has no set length, or that isn't known."""
    rate = frame_rate(timeline)
    return None if rate is None else shape.seconds_at(rate)


def middles(span: Fraction, parts: int) -> list[Fraction]:
    """The middle of each of a span's equal parts."""
    return [span * (2 * part + 1) / (2 * parts) for part in range(parts)]


def fit_picture(picture: Image, shape: ClipShape, *, aspect: float) -> Image:
    """Scale, then crop or pad. `aspect` is width over height as a player shows the picture."""
    width, height, left, top = place(shape, aspect)
    return scale_and_cut(picture, shape, (width, height), top=top, left=left)


def scale_and_cut(
    picture: Image, shape: ClipShape, size: tuple[int, int], *, top: int, left: int
) -> Image:
    """Scale to `size`, and cut the model's picture there. What lies outside is padded."""
    scaled = resize(picture, size, shape.resize)
    cut = scaled[max(0, top) : top + shape.height, max(0, left) : left + shape.width]
    if cut.shape[:2] == (shape.height, shape.width):
        return cut
    padded = np.full(shape.dims[1:], shape.pad or 0, np.uint8)
    padded[Placement(*size, left, top).filled(shape)] = cut
    return padded
