"""What the cabin conditions share: five strengths."""

from abc import abstractmethod
from collections.abc import Callable
from copy import deepcopy
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from typing_extensions import Self

from cabinbench.attacks.base import Attack, Proposal, Sample, Sweep
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.protocols import Clip, Image

SteadyChange = Callable[[Image, float], NDArray[Any]]
"""Takes a camera's frame and its time in seconds, and gives it changed, as `apply` does."""


class CabinCondition(Attack):
    """A change to the picture at one of five strengths. With no `strength`, each is tried."""

    access = "cabin"
    stopping_settings: ClassVar[set[str]] = {"strength"}  # so each strength has the same draws
    amounts: ClassVar[tuple[float, ...]]
    """How much of the change there is at strengths 1 to 5."""
    words: ClassVar[str]
    """The description for the report, with `{}` for the amount."""
    blinds: ClassVar[bool] = False
    """Whether the live loop should take it for a fault of the camera."""
    needs_every_frame: ClassVar[bool] = False
    """Whether, on a stream, a frame depends on those before it."""

    strength: int | None = Field(
        default=None, ge=1, le=5, description="1 to 5, or leave it out for each"
    )

    def sweep(self, shape: ClipShape) -> Sweep | None:
        return None if self.strength else Sweep("strength", (1, 2, 3, 4, 5))

    def at(self, value: float) -> Self:
        return self.with_settings(strength=int(value))

    def describe(self) -> str:
        if self.strength:
            return self.words.format(f"{self.amounts[self.strength - 1]:g}")
        span = f"{self.amounts[0]:g} to {self.amounts[-1]:g}"
        return f"{self.words.format(span)} The worst of five strengths counts."

    def perturb(self, sample: Sample) -> Proposal:
        assert self.strength, "a sweep is run one value at a time"
        changed = self.apply(sample.clip, self.amounts[self.strength - 1], sample.rng)
        return Proposal(in_bytes(one_channel(changed) if sample.grey else changed))

    @abstractmethod
    def apply(self, clip: Clip, amount: float, rng: np.random.Generator) -> NDArray[Any]:
        """The changed clip in grey levels, which needn't be whole or in range."""

    def steady(self, first: Clip, amount: float, rng: np.random.Generator) -> SteadyChange:
        """The condition on a stream, whose first frame is given as a clip.

        What is drawn once for a clip, such as the side that is covered, stays for the whole stream.
        """
        return lambda frame, time: self.apply(frame[None], amount, deepcopy(rng))[0]


def in_bytes(changed: NDArray[Any]) -> NDArray[np.uint8]:
    if changed.dtype == np.uint8:
        return changed
    return np.asarray(np.rint(np.clip(changed, 0, 255)), np.uint8)


def one_channel(changed: NDArray[Any]) -> NDArray[Any]:
    """For a grey camera: one channel's noise in full, since a mean of three would be weaker."""
    return changed[..., 1:2].repeat(3, axis=-1)


def draws_by_time(rng: np.random.Generator) -> Callable[[float], np.random.Generator]:
    """Fresh noise for each frame, which is the same whichever other frames were changed."""
    seed = int(rng.integers(2**62))
    return lambda time: np.random.default_rng([seed, round(1000 * time)])


def normal_levels() -> NDArray[np.float64]:
    """256 equally likely values of normal noise. Random bytes pick among them quickly."""
    from scipy.special import ndtri

    return np.asarray(ndtri((np.arange(256) + 0.5) / 256))


def random_bytes(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    count = int(np.prod(shape))
    words = np.asarray(rng.bit_generator.random_raw(count // 8 + 1))
    return words.view(np.uint8)[:count].reshape(shape)


def grid_of(clip: Clip) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each pixel's place down and across the frame, 0-1, shaped to go with a frame."""
    down, across = ((np.arange(side) + 0.5) / side for side in clip.shape[1:3])
    return down[:, None, None], across[None, :, None]
