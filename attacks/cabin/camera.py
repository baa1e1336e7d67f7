"""The camera and its mount."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cabinbench.attacks.cabin.base import CabinCondition, SteadyChange, grid_of
from cabinbench.core.protocols import Clip
from cabinbench.core.registry import register

_SAMPLES = 15
_SOFT_EDGE, _COVER_LEVEL = 0.04, 12


def _direction(rng: np.random.Generator) -> NDArray[np.float64]:
    angle = rng.uniform(0, 2 * np.pi)
    return np.array([np.cos(angle), np.sin(angle)])


@register("condition", "motion-blur")
class MotionBlur(CabinCondition):
    amounts = (2, 4, 7, 10, 15)
    words = "Smears each frame over {}% of its side, as a shaking mount does."

    def apply(self, clip: Clip, amount: float, rng: np.random.Generator) -> NDArray[Any]:
        import cv2

        half = _direction(rng) * min(clip.shape[1:3]) * amount / 200
        reach = np.arange(-np.ceil(np.hypot(*half)), np.ceil(np.hypot(*half)) + 1)
        along = np.linspace(-half, half, _SAMPLES + len(reach))
        down, across = (np.clip(1 - np.abs(reach - axis[:, None]), 0, 1) for axis in along.T)
        streak = down.T @ across / len(along)
        return np.stack([cv2.filter2D(frame, cv2.CV_32F, streak) for frame in clip])


@register("condition", "covered-lens")
class CoveredLens(CabinCondition):
    amounts = (10, 20, 35, 50, 70)
    words = "Hides {}% of the picture behind something dark and out of focus."
    blinds = True

    def apply(self, clip: Clip, amount: float, rng: np.random.Generator) -> NDArray[Any]:
        clear = _clear_share(clip, amount, rng)
        return np.asarray(clear * clip + (1 - clear) * _COVER_LEVEL)

    def steady(self, first: Clip, amount: float, rng: np.random.Generator) -> SteadyChange:
        import cv2

        clear = _clear_share(first, amount, rng).astype(np.float32)
        cover, hidden = np.full_like(first[0], _COVER_LEVEL), 1 - clear
        return lambda frame, time: cv2.blendLinear(frame, cover, clear, hidden)


def _clear_share(clip: Clip, amount: float, rng: np.random.Generator) -> NDArray[Any]:
    (down, across), (y, x) = grid_of(clip), _direction(rng)
    depth = y * down + x * across
    return np.asarray(np.clip(0.5 + (depth - np.quantile(depth, amount / 100)) / _SOFT_EDGE, 0, 1))


@register("condition", "shifted-camera")
class ShiftedCamera(CabinCondition):
    amounts = (3, 6, 10, 15, 22)
    words = "Moves the view by {}% of its side, and turns it by as many degrees."

    def apply(self, clip: Clip, amount: float, rng: np.random.Generator) -> NDArray[Any]:
        import cv2

        _, height, width, _ = clip.shape
        turn = cv2.getRotationMatrix2D((width / 2, height / 2), amount * rng.choice([-1, 1]), 1)
        move = np.asarray(turn, np.float64)
        move[:, 2] += _direction(rng) * [width, height] * amount / 100
        # What comes into view is unknown, and a mirror image is more like it than black.
        edge = cv2.BORDER_REFLECT
        return np.stack(
            [cv2.warpAffine(frame, move, (width, height), borderMode=edge) for frame in clip]
        )


@register("condition", "resolution")
class Resolution(CabinCondition):
    amounts = (75, 50, 35, 25, 15)
    words = "Scales it down to {}% of the model's size, and back up."

    def apply(self, clip: Clip, amount: float, rng: np.random.Generator) -> NDArray[Any]:
        import cv2

        size = clip.shape[2], clip.shape[1]
        small = [max(1, round(side * amount / 100)) for side in size]
        coarse = (cv2.resize(frame, small, interpolation=cv2.INTER_AREA) for frame in clip)
        return np.stack([cv2.resize(frame, size) for frame in coarse])
