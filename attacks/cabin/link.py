"""The link from the camera."""

import math
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cabinbench.attacks.cabin.base import (
    CabinCondition,
    SteadyChange,
    draws_by_time,
    normal_levels,
    random_bytes,
)
from cabinbench.core.protocols import Clip, Image
from cabinbench.core.registry import register
from cabinbench.core.video.encoding import after_h264
from cabinbench.runtime.replay.h264 import H264Link
from cabinbench.runtime.replay.pictures import VideoFormat
from cabinbench.runtime.replay.playlist import FrameInfo


@register("condition", "dropped-frames")
class DroppedFrames(CabinCondition):
    amounts = (10, 25, 40, 60, 80)
    words = "Loses {}% of the frames, and shows the one before instead."
    needs_every_frame = True

    def apply(self, clip: Clip, amount: float, rng: np.random.Generator) -> NDArray[Any]:
        shown = np.arange(len(clip))
        shown[rng.permutation(shown[1:])[: math.ceil(len(clip) * amount / 100)]] = 0
        return clip[np.maximum.accumulate(shown)]

    def steady(self, first: Clip, amount: float, rng: np.random.Generator) -> SteadyChange:
        draws, shown = draws_by_time(rng), first[0]

        def change(frame: Image, time: float) -> Image:
            nonlocal shown
            shown = shown if draws(time).random() < amount / 100 else frame
            return shown

        return change


@register("condition", "low-bit-rate")
class LowBitRate(CabinCondition):
    amounts = (26, 31, 36, 41, 46)
    words = "Encodes it as H.264 at a CRF of {}."
    needs_every_frame = True

    def apply(self, clip: Clip, amount: float, rng: np.random.Generator) -> NDArray[Any]:
        return after_h264(clip, crf=int(amount))

    def steady(self, first: Clip, amount: float, rng: np.random.Generator) -> SteadyChange:
        _, height, width, _ = first.shape
        video = VideoFormat(width + width % 2, height + height % 2, Fraction(25))
        link = H264Link(video, int(amount))

        def change(frame: Image, time: float) -> Image:
            even = np.pad(frame, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
            info = FrameInfo(Fraction(time), 1 / video.rate, 0, None, None, attacked=True)
            return np.ascontiguousarray(link.send(info, even).picture()[:height, :width])

        return change


@register("condition", "jamming")
class Jamming(CabinCondition):
    amounts = (10, 20, 35, 50, 70)
    words = "Adds a burst of banded noise to {0}% of the frames, with a spread of {0} grey levels."
    blinds = True

    def apply(self, clip: Clip, amount: float, rng: np.random.Generator) -> NDArray[Any]:
        count = math.ceil(len(clip) * amount / 100)
        first = int(rng.random() * (len(clip) - count + 1))
        noise = rng.standard_normal(clip.shape) + rng.standard_normal((*clip.shape[:2], 1, 1))
        jammed = clip.astype(np.float64)
        jammed[first : first + count] += noise[first : first + count] * amount / math.sqrt(2)
        return jammed

    def steady(self, first: Clip, amount: float, rng: np.random.Generator) -> SteadyChange:
        """The jammer stays on, so every frame has the noise."""
        import cv2

        levels = np.rint(normal_levels() * amount / math.sqrt(2)).astype(np.int16)
        draws = draws_by_time(rng)

        def change(frame: Image, time: float) -> NDArray[Any]:
            own = draws(time)
            noise = np.asarray(cv2.LUT(random_bytes(own, frame.shape), levels), np.int16)
            noise += levels[random_bytes(own, (len(frame), 1, 1))]
            return cv2.add(frame, noise, dtype=cv2.CV_8U)

        return change
