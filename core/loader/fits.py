"""Finding how a loader fits and scales a frame, by fitting a few frames in many ways."""

import math
from collections.abc import Collection, Iterator
from itertools import product
from typing import get_args

import numpy as np

from cabinbench.core.loader.comparison import (
    Changes,
    Comparison,
    Recipe,
    first_of_the_best,
    likeness,
)
from cabinbench.core.model.clip_shape import Rounding
from cabinbench.core.model.placement import Placement, place
from cabinbench.core.resizing import Resize

FRAMING = ("clip.fit", "clip.short_side", "clip.scale_to", "clip.pad")

_C3D = 128, 171  # and torchvision's video models
_STEPS = 25  # of the short side, from the clip's own to twice that
_CONTRAST = 50  # grey levels: it puts a correlation on the scale of the other errors


class FitSearch:
    """`frames` are guesses at the loader's first frame. The normalisation needn't be right."""

    def __init__(self, comparison: Comparison, recipe: Recipe, frames: Collection[int]) -> None:
        self._comparison, self._recipe = comparison, recipe
        self._theirs = comparison.theirs(recipe)[:1]
        self._other_colours = comparison.closest(recipe)[0].other_colours
        self._pictures = comparison.pictures(frames, self._other_colours)
        self._side = min(recipe.clip.height, recipe.clip.width)

    def run(self) -> Changes:
        sizes = (round(self._side * (1 + step / _STEPS)) for step in range(_STEPS + 1))
        crop = first_of_the_best(map(self._crop, dict.fromkeys(sizes)), self._error)
        other = first_of_the_best([{}, crop, *self._other_fits()], self._error)
        # In a pan, the next frame looks like this one with the crop moved.
        index, frames = self._likeliest_frame(other), range(self._comparison.timeline.frames)
        around = frames[max(0, index - 2) : index + 3]
        self._pictures = self._comparison.pictures(around, self._other_colours)

        # A pixel more in size or offset looks much like another filter, so they go together.
        middle = self._recipe.changed(crop).clip.short_side or self._side
        reach = self._side // _STEPS + 1
        near = map(self._crop, range(max(self._side, middle - reach), middle + reach + 1))
        placings: dict[Placement, Changes] = {}
        for fit, rounding in product((other, *near), get_args(Rounding)):
            placed = fit | {"clip.rounding": rounding}
            placings.setdefault(self._placement(placed), placed)
        closest = sorted(placings.values(), key=self._error)[:3]
        self._pictures = {n: self._pictures[n] for n in map(self._likeliest_frame, closest)}
        filters = product((self._recipe.clip.resize, *get_args(Resize)), closest)
        return first_of_the_best([{}, *(self._with(*each) for each in filters)], self._error)

    def _crop(self, short_side: int) -> Changes:
        larger = short_side if short_side > self._side else None
        return _framing(fit="crop", short_side=larger)

    def _other_fits(self) -> Iterator[Changes]:
        clip, corner = self._recipe.clip, self._recipe.in_grey_levels(self._theirs[0, 0])
        yield _framing(fit="stretch")
        for level in (0, int(corner.mean().round().clip(0, 255))):
            yield _framing(fit="letterbox", pad=level or None)
        if clip.height <= _C3D[0] and clip.width <= _C3D[1]:
            yield _framing(fit="crop", scale_to=_C3D)

    def _with(self, resize: Resize, placed: Changes) -> Changes:
        """The same placement under another filter, with no `rounding` if its own will do."""
        roundings = None, *get_args(Rounding)
        options = (placed | {"clip.resize": resize, "clip.rounding": each} for each in roundings)
        return next(each for each in options if self._placement(each) == self._placement(placed))

    def _placement(self, changes: Changes) -> Placement:
        aspect = self._comparison.timeline.size_at(min(self._pictures)).aspect
        return place(self._recipe.changed(changes).clip, aspect)

    def _likeness(self, changes: Changes) -> list[float]:
        clip = self._recipe.changed(changes).clip
        ours = [self._comparison.sample_of(*each, clip) for each in self._pictures.items()]
        return [float(found) for found in likeness(self._theirs, np.stack(ours))[0]]

    def _error(self, changes: Changes) -> float:
        return _CONTRAST * math.sqrt(max(0, 2 - 2 * max(self._likeness(changes))))

    def _likeliest_frame(self, changes: Changes) -> int:
        return list(self._pictures)[int(np.argmax(self._likeness(changes)))]


def _framing(**keys: object) -> Changes:
    return dict.fromkeys(FRAMING) | {f"clip.{key}": value for key, value in keys.items()}
