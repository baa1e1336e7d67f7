"""Clips for training, read from their files as they are needed."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from cabinbench.core.data.clip_sets import ClipEntry
from cabinbench.core.hashes import hash_json, rng_for
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.protocols import Clip
from cabinbench.core.video.clips import cut_clip, pick_frames, scale_and_cut, size_before_crop
from cabinbench.core.video.reader import read_pictures
from cabinbench.core.video.timeline import Timeline
from cabinbench.models.training.trainer import Batch

MAX_ZOOM = 1.25


@dataclass(frozen=True)
class TrainingVideo:
    entry: ClipEntry
    timeline: Timeline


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
    batches: Iterable[list[TrainingVideo]], shape: ClipShape, seed: object = None
) -> Iterator[Batch]:
    """Decode the batches. With a `seed` each clip is random, and without it is cut as
    `evaluate` cuts it.
    """

    def read(video: TrainingVideo) -> Clip:
        if seed is None:
            return cut_clip(video.entry.file, video.timeline, shape)
        return random_clip(video, shape, rng_for(seed, video.entry.id, "clip"))

    with ThreadPoolExecutor() as pool:
        for batch in batches:
            yield np.stack(list(pool.map(read, batch))), [video.entry.label for video in batch]


def random_clip(video: TrainingVideo, shape: ClipShape, rng: np.random.Generator) -> Clip:
    """Take any window of the video, zoom in a little, crop anywhere, and flip half of the time."""
    timeline = video.timeline
    edges = timeline.edges_or_indices
    if shape.seconds is not None and edges[-1] - edges[0] > shape.seconds:
        span = Fraction(str(shape.seconds))
        start = edges[0] + (edges[-1] - edges[0] - span) * Fraction(rng.random())
        indices = pick_frames(edges.between(start, start + span), shape)
    else:  # one shift for all frames, which keeps the motion between them
        part = (edges[-1] - edges[0]) / shape.frames
        first = edges[0] + part * Fraction(rng.random())
        indices = [bisect_right(edges, first + part * n) - 1 for n in range(shape.frames)]
    zoom, aspect = rng.uniform(1, MAX_ZOOM), timeline.size_at(indices[0]).aspect
    width, height = (round(zoom * side) for side in size_before_crop(shape, aspect))
    top = int(rng.integers(height - shape.height + 1))
    left = int(rng.integers(width - shape.width + 1))
    cut = {
        index: scale_and_cut(picture, shape, (width, height), top=top, left=left)
        for index, picture in read_pictures(video.entry.file, timeline, set(indices))
    }
    clip = np.stack([cut[index] for index in indices])
    return np.asarray(clip[:, :, :: rng.choice([-1, 1])], np.uint8)
