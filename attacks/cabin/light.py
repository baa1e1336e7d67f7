"""The light in the cabin."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cabinbench.attacks.cabin.base import (
    CabinCondition,
    SteadyChange,
    draws_by_time,
    grid_of,
    in_bytes,
    normal_levels,
    random_bytes,
)
from cabinbench.core.protocols import Clip, Image
from cabinbench.core.registry import register

_GAMMA = 2.2
_ELECTRONS_AT_WHITE, _READ_NOISE = 4000, 1.5
_LUMA, _NEAR_INFRARED = np.array([0.299, 0.587, 0.114]), np.array([0.7, 0.25, 0.05])


@register("condition", "low-light")
class LowLight(CabinCondition):
    amounts = (40, 20, 10, 4, 1.5)
    words = "Leaves {}% of the light, with a sensor's shot and read noise."

    def apply(self, clip: Clip, amount: float, rng: np.random.Generator) -> NDArray[Any]:
        return _dimmed(clip, amount, rng.standard_normal(clip.shape))

    def steady(self, first: Clip, amount: float, rng: np.random.Generator) -> SteadyChange:
        table = in_bytes(_dimmed(np.arange(256)[:, None], amount, normal_levels())).ravel()
        draws = draws_by_time(rng)

        def change(frame: Image, time: float) -> Image:
            return table.take(frame.astype(np.uint16) << 8 | random_bytes(draws(time), frame.shape))

        return change


def _dimmed(levels: NDArray[Any], amount: float, noise: NDArray[Any]) -> NDArray[Any]:
    electrons = (levels / 255) ** _GAMMA * _ELECTRONS_AT_WHITE * amount / 100
    electrons = electrons + np.sqrt(electrons + _READ_NOISE**2) * noise
    return np.asarray(255 * (electrons.clip(0) / _ELECTRONS_AT_WHITE) ** (1 / _GAMMA))


@register("condition", "glare")
class Glare(CabinCondition):
    amounts = (10, 15, 22, 30, 40)
    words = "Adds a drifting white glare whose radius is {}% of the frame."

    def apply(self, clip: Clip, amount: float, rng: np.random.Generator) -> NDArray[Any]:
        (down, across), start = grid_of(clip), rng.uniform(0.15, 0.85, 2)
        path = np.linspace(start, start + rng.uniform(-0.1, 0.1, 2), len(clip))
        squares = np.stack([(down - y) ** 2 + (across - x) ** 2 for y, x in path])
        return np.asarray(clip + 300 * np.exp(-squares / (amount / 100) ** 2))

    def steady(self, first: Clip, amount: float, rng: np.random.Generator) -> SteadyChange:
        import cv2

        glare = in_bytes(self.apply(np.zeros_like(first), amount, rng)[0])
        return lambda frame, time: cv2.add(frame, glare)


@register("condition", "infrared")
class Infrared(CabinCondition):
    amounts = (0, 25, 50, 75, 100)
    words = "Turns it grey, and {}% of the way to a picture lit by the camera's own infrared lamp."

    def apply(self, clip: Clip, amount: float, rng: np.random.Generator) -> NDArray[Any]:
        down, across = grid_of(clip)
        lamp = 1.2 - 1.6 * ((down - 0.5) ** 2 + (across - 0.5) ** 2)
        # Most dark cloth is pale in near infrared.
        lit = 255 * ((clip @ _NEAR_INFRARED)[..., None] / 255) ** 0.6 * lamp
        lit += rng.normal(0, 5, lit.shape)
        plain = (clip @ _LUMA)[..., None]
        return np.repeat(plain + (lit - plain) * amount / 100, 3, axis=-1)

    def steady(self, first: Clip, amount: float, rng: np.random.Generator) -> SteadyChange:
        draws = draws_by_time(rng)
        return lambda frame, time: self.apply(frame[None], amount, draws(time))[0]
