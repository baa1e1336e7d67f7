"""How far a loader's tensor is from the one that a description would make of the same video."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cabinbench.core.loader.decoders import decodings
from cabinbench.core.loader.pace import Indices, closest_frames
from cabinbench.core.loader.tensors import Array, as_frames, other_layouts
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.input_format import InputFormat
from cabinbench.core.protocols import Image
from cabinbench.core.video.clips import cut_clip, fit_picture, pick_frames
from cabinbench.core.video.timeline import Timeline

Changes = dict[str, object]
"""New values for keys such as `clip.fit`. None removes a key."""

DECODER_BIAS = 2.0
"""The grey levels by which one decoder may be brighter than another, in each channel."""

_ROUNDING = 1.51
_PIXELS = 4096  # of each frame, which is enough for a mean and keeps a long video in memory


class Recipe(NamedTuple):
    """The sections of `model.yaml` that say how a video becomes the model's input."""

    clip: ClipShape
    form: InputFormat

    def changed(self, changes: Changes) -> "Recipe":
        clip, form = (
            {
                key.removeprefix(name): value
                for key, value in changes.items()
                if key.startswith(name)
            }
            for name in ("clip.", "input.")
        )
        return Recipe(self.clip.model_copy(update=clip), self.form.model_copy(update=form))

    @property
    def places(self) -> Indices:
        """The place in the clip of each of the frames that `as_frames` gives."""
        return np.concatenate(self.form.frames_of_pathways(self.clip.frames))

    def in_channels(self, pixels: Image | Array) -> Array:
        """RGB pixels, in any shape, as the model's channels."""
        last = self.form.model_copy(update={"layout": "NTHWC"})
        arranged = last.arrange(pixels.astype(np.float32).reshape(1, 1, 1, -1, 3))
        return np.asarray(arranged.reshape(*pixels.shape[:-1], -1), np.float32)

    def in_grey_levels(self, values: Array) -> Array:
        """Undo the normalisation of values whose last axis is the channels."""
        offset, scale = self.form.offset_and_scale()
        return np.asarray(values / scale.ravel() + offset.ravel(), np.float32)


class Distance(NamedTuple):
    """In grey levels, without what a decoder could account for."""

    rms: float
    mean: float
    other_colours: bool
    """It is to the video as decoded with the other colour matrix."""


class Comparison:
    """One video, and what the loader made of it."""

    def __init__(self, file: Path, timeline: Timeline, theirs: Sequence[Array]) -> None:
        self.file, self.timeline, self._arrays = file, timeline, theirs
        self._scaled: dict[ClipShape, Image] = {}

    def is_exact(self, recipe: Recipe) -> bool:
        """Whether every value agrees to within rounding."""
        ours = recipe.in_channels(cut_clip(self.file, self.timeline, recipe.clip)[recipe.places])
        theirs = recipe.in_grey_levels(as_frames(self._arrays, *recipe))
        return bool(np.abs(theirs - ours).max() <= _ROUNDING)

    def layouts(self, recipe: Recipe) -> list[str]:
        """The other layouts that give the loader's shapes."""
        return [form.layout for form in other_layouts(self._arrays, *recipe)]

    def own_frames(self, recipe: Recipe) -> Indices:
        """The frames that cabinbench takes."""
        return np.array(pick_frames(self.timeline.edges_or_indices, recipe.clip))

    def theirs(self, recipe: Recipe) -> Array:
        """(frames, pixels, channels): a sample of the loader's values, still normalised."""
        return _sampled(as_frames(self._arrays, *recipe))

    def ours(self, recipe: Recipe) -> Image:
        """The same sample of every frame of the video, in RGB."""
        decoded: Image = self._decodings(recipe)[0]
        return decoded

    def _decodings(self, recipe: Recipe) -> Image:
        key = recipe.clip.model_copy(update={"seconds": None, "stride": None})
        if key not in self._scaled:
            frames = decodings(self.file, self.timeline, range(self.timeline.frames))
            samples = [[self.sample_of(n, each, key) for each in ways] for n, ways in frames]
            self._scaled[key] = np.stack(samples, axis=1)
        return self._scaled[key]

    def pictures(self, indices: Collection[int], other_colours: bool) -> dict[int, Image]:
        frames = decodings(self.file, self.timeline, indices)
        return {index: ways[-1 if other_colours else 0] for index, ways in frames}

    def sample_of(self, index: int, picture: Image, clip: ClipShape) -> Image:
        fitted = fit_picture(picture, clip, aspect=self.timeline.size_at(index).aspect)
        sample: Image = _sampled(fitted[None])[0]
        return sample

    def costs(self, recipe: Recipe) -> Array:
        """[place in the clip, frame of the video]: how badly that frame fits there."""
        from scipy.spatial.distance import cdist

        theirs = recipe.in_grey_levels(self.theirs(recipe))
        ours, rows = self.ours(recipe), theirs.reshape(len(theirs), -1)
        parts = np.array_split(ours, math.ceil(len(ours) / 256))
        squares = [
            cdist(rows, recipe.in_channels(part).reshape(len(part), -1), "sqeuclidean")
            for part in parts
        ]
        costs = np.zeros((recipe.clip.frames, len(ours)), np.float32)
        np.add.at(costs, recipe.places, np.concatenate(squares, axis=1))
        return costs

    def closest(self, recipe: Recipe) -> tuple[Distance, Indices]:
        """The frames at the recipe's pace that are most like the loader's, and how far off."""
        frames = closest_frames(self.costs(recipe), self.timeline, recipe.clip)
        return self.distance(recipe, frames), frames

    def distance(self, recipe: Recipe, frames: Indices) -> Distance:
        theirs = recipe.in_grey_levels(self.theirs(recipe))
        found: list[Distance] = []
        for number, ours in enumerate(self._decodings(recipe)):
            off = theirs - recipe.in_channels(ours[frames[recipe.places]])
            off = off - off.mean(axis=(0, 1), dtype=float).clip(-DECODER_BIAS, DECODER_BIAS)
            rms, mean = math.sqrt(np.square(off).mean()), float(np.abs(off).mean())
            found.append(Distance(rms, mean, other_colours=number > 0))
        return found[-1] if found[-1].rms < found[0].rms - 0.5 else found[0]


def ties_with(error: float, least: float) -> bool:
    return error <= 1.02 * least + 0.1


def first_of_the_best(options: Iterable[Changes], error: Callable[[Changes], float]) -> Changes:
    """Options come with the likeliest first, which settles a near tie."""
    errors = [(error(option), option) for option in options]
    least = min(found for found, _ in errors)
    return next(option for found, option in errors if ties_with(found, least))


def likeness(theirs: Array, ours: Image) -> Array:
    """[their frame, our frame]: a correlation, which no normalisation or channel order changes."""
    return np.asarray(_standardised(theirs) @ _standardised(ours).T, np.float32)


def _standardised(samples: Image | Array) -> Array:
    grey = samples.mean(axis=-1, dtype=np.float32)
    grey -= grey.mean(axis=1, keepdims=True)
    return np.asarray(grey / (np.linalg.norm(grey, axis=1, keepdims=True) + 1e-6), np.float32)


def _sampled(frames: Array | Image) -> Array:
    """The same scattered pixels of each frame. A regular grid could miss a regular pattern."""
    pixels = frames.reshape(len(frames), -1, frames.shape[-1])
    if (count := pixels.shape[1]) > _PIXELS:
        pixels = pixels[:, np.sort(np.random.default_rng(0).integers(count, size=_PIXELS))]
    return pixels  # type: ignore[return-value]
