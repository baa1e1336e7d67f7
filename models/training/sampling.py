"""Clips for training, read from their files as they are needed."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from cabinbench.core.data.clip_sets import ClipEntry
from cabinbench.core.hashes import hash_json, rng_for
from cabinbench.core.model.description import ClipShape
from cabinbench.core.protocols import Clip
from cabinbench.core.video.clips import cut_clip, pick_frames, scale_and_cut, size_before_crop
from cabinbench.core.video.reader import read_pictures
from cabinbench.core.video.timeline import Timeline
from cabinbench.models.training.trainer import Batch

MAX_ZOOM = 1.25


@dataclass(frozen=True)
class Example:
    entry: ClipEntry
    timeline: Timeline


def batches_of(examples: Sequence[Example], size: int, seed: object = None) -> list[list[Example]]:
    """Shuffled if there is a seed. Sizes are evened out, as batch norm can't take one clip."""
    ordered = sorted(
        examples, key=lambda e: e.entry.id if seed is None else hash_json([seed, e.entry.id])
    )
    count = min(math.ceil(len(ordered) / size), max(1, len(ordered) // 2))
    parts = np.array_split(np.arange(len(ordered)), count)
    return [[ordered[index] for index in part] for part in parts]


def read_batches(
    batches: Iterator[list[Example]], shape: ClipShape, seed: object = None
) -> Iterator[Batch]:
    """Randomly sampled if there is a seed, and by the clip rule if not."""

    def read(example: Example) -> Clip:
        if seed is None:
            return cut_clip(example.entry.file, example.timeline, shape)
        rng = rng_for(seed, example.entry.id, "clip")
        return random_clip(example, shape, rng)

    with ThreadPoolExecutor() as pool:
        for batch in batches:
            yield np.stack(list(pool.map(read, batch))), [example.entry.label for example in batch]


def random_clip(example: Example, shape: ClipShape, rng: np.random.Generator) -> Clip:
    """Any window of the video, a little zoomed in, cut anywhere, and flipped half of the time."""
    timeline = example.timeline
    edges = timeline.edges_or_indices
    if shape.seconds is not None and edges[-1] - edges[0] > shape.seconds:
        span = Fraction(str(shape.seconds))
        start = edges[0] + (edges[-1] - edges[0] - span) * Fraction(rng.random())
        indices = pick_frames(edges.between(start, start + span), shape)
    else:  # one shift for all frames, which keeps the motion between them
        part = (edges[-1] - edges[0]) / shape.frames
        first = edges[0] + part * Fraction(rng.random())
        indices = [bisect_right(edges, first + part * n) - 1 for n in range(shape.frames)]
    zoom = rng.uniform(1, MAX_ZOOM)
    width, height = (
        round(zoom * side) for side in size_before_crop(shape, timeline.size_at(indices[0]).aspect)
    )
    top, left = (
        int(rng.integers(height - shape.height + 1)),
        int(rng.integers(width - shape.width + 1)),
    )
    cut = {
        index: scale_and_cut(picture, shape, (width, height), top=top, left=left)
        for index, picture in read_pictures(example.entry.file, timeline, set(indices))
    }
    clip = np.stack([cut[index] for index in indices])
    return np.asarray(clip[:, :, :: rng.choice([-1, 1])], np.uint8)
