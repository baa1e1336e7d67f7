"""Clips for training, read from their files as they are needed."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from cabinbench.core.data.clip_sets import ClipEntry, sample
from cabinbench.core.hashes import hash_json, rng_for
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.placement import place
from cabinbench.core.protocols import Clip
from cabinbench.core.video.clips import (
    cut_clip,
    frames_shown,
    pick_by_stride,
    pick_frames,
    scale_and_cut,
)
from cabinbench.core.video.reader import read_pictures
from cabinbench.core.video.timeline import Edges, Timeline
from cabinbench.models.training.adversary import Batch

MAX_ZOOM = 1.25
MAX_EXCESS = 5


@dataclass(frozen=True)
class TrainingVideo:
    entry: ClipEntry
    timeline: Timeline


def without_excess(videos: list[TrainingVideo], seed: object) -> list[TrainingVideo]:
    """A sample in which the commonest class has at most `MAX_EXCESS` times as many as the rest.

    Drives are nearly all quiet, and would teach a model never to raise its alarm.
    """
    commonest = max(Counter(video.entry.labels for video in videos).values())
    limit = (len(videos) - commonest) * (1 + MAX_EXCESS) or len(videos)
    chosen = sample([video.entry for video in videos], limit, seed=int(hash_json(seed)[:8], 16))
    names = {entry.id for entry in chosen}
    return [video for video in videos if video.entry.id in names]


def batches_of(
    videos: Sequence[TrainingVideo], size: int, seed: object = None
) -> list[list[TrainingVideo]]:
    """Divide videos into batches, shuffled if there is a `seed`. The sizes are evened out, since
    batch norm can't take a last batch of one clip.
    """
    ordered = sorted(videos, key=lambda video: video.entry.id)
    if seed is not None:
        ordered.sort(key=lambda video: hash_json([seed, video.entry.id]))
    count = min(math.ceil(len(ordered) / size), max(1, len(ordered) // 2))
    parts = np.array_split(np.arange(len(ordered)), count)
    return [[ordered[index] for index in part] for part in parts]


def read_batches(
    batches: Iterable[list[TrainingVideo]],
    shape: ClipShape,
    seed: object = None,
    *,
    flip: bool = True,
) -> Iterator[Batch]:
    """Decode the batches. With a `seed` each clip is random, and without it is cut as
    `evaluate` cuts it.
    """

    def read(video: TrainingVideo) -> Clip:
        if seed is None:
            return cut_clip(video.entry.file, video.timeline, shape)
        return random_clip(video, shape, rng_for(seed, video.entry.id, "clip"), flip=flip)

    with ThreadPoolExecutor() as pool:
        for batch in batches:
            clips, entries = np.stack(list(pool.map(read, batch))), [v.entry for v in batch]
            yield Batch(clips, [e.labels for e in entries], [e.id for e in entries], seed)


def random_clip(
    video: TrainingVideo, shape: ClipShape, rng: np.random.Generator, *, flip: bool = True
) -> Clip:
    """Take any window of the video, zoom in a little, crop anywhere, and flip half of the time."""
    timeline = video.timeline
    indices = _random_frames(timeline.edges_or_indices, shape, rng)
    zoom, aspect = rng.uniform(1, MAX_ZOOM), timeline.size_at(indices[0]).aspect
    width, height = (round(zoom * side) for side in place(shape, aspect)[:2])
    spare = height - shape.height, width - shape.width  # negative in a letterbox
    top, left = (int(rng.integers(min(0, side), max(0, side) + 1)) for side in spare)
    cut = {
        index: scale_and_cut(picture, shape, (width, height), top=top, left=left)
        for index, picture in read_pictures(video.entry.file, timeline, set(indices))
    }
    clip = np.stack([cut[index] for index in indices])
    return np.asarray(clip[:, :, :: rng.choice([-1, 1]) if flip else 1], np.uint8)


def _random_frames(edges: Edges, shape: ClipShape, rng: np.random.Generator) -> list[int]:
    if shape.stride:
        shown, frames = frames_shown(edges), (shape.frames - 1) * shape.stride + 1
        first = int(rng.integers(max(0, len(shown) - frames) + 1))
        return pick_by_stride(shown[first : first + frames], shape)
    if shape.seconds is not None and edges[-1] - edges[0] > shape.seconds:
        span = Fraction(str(shape.seconds))
        start = edges[0] + (edges[-1] - edges[0] - span) * Fraction(rng.random())
        return pick_frames(edges.between(start, start + span), shape)
    part = (edges[-1] - edges[0]) / shape.frames
    shifted = edges[0] + part * Fraction(rng.random())  # one shift for all, to keep the motion
    return [bisect_right(edges, shifted + part * n) - 1 for n in range(shape.frames)]
