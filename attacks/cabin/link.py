"""The link from the camera."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cabinbench.attacks.cabin.base import CabinCondition
from cabinbench.core.protocols import Clip
from cabinbench.core.registry import register
from cabinbench.core.video.encoding import after_h264


@register("condition", "dropped-frames")
class DroppedFrames(CabinCondition):
    amounts = (10, 25, 40, 60, 80)
    words = "Loses {}% of the frames, and shows the one before instead."

    def apply(self, clip: Clip, amount: float, rng: np.random.Generator) -> NDArray[Any]:
        shown = np.arange(len(clip))
        shown[rng.permutation(shown[1:])[: math.ceil(len(clip) * amount / 100)]] = 0
        return clip[np.maximum.accumulate(shown)]


@register("condition", "low-bit-rate")
class LowBitRate(CabinCondition):
    amounts = (26, 31, 36, 41, 46)
    words = "Encodes it as H.264 at a CRF of {}."

    def apply(self, clip: Clip, amount: float, rng: np.random.Generator) -> NDArray[Any]:
        return after_h264(clip, crf=int(amount))


@register("condition", "jamming")
class Jamming(CabinCondition):
    amounts = (10, 20, 35, 50, 70)
    words = "Adds a burst of banded noise to {0}% of the frames, with a spread of {0} grey levels."

    def apply(self, clip: Clip, amount: float, rng: np.random.Generator) -> NDArray[Any]:
        count = math.ceil(len(clip) * amount / 100)
        first = int(rng.random() * (len(clip) - count + 1))
        noise = rng.standard_normal(clip.shape) + rng.standard_normal((*clip.shape[:2], 1, 1))
        jammed = clip.astype(np.float64)
        jammed[first : first + count] += noise[first : first + count] * amount / math.sqrt(2)
        return jammed
