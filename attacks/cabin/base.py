"""What the cabin conditions share: five strengths."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from typing_extensions import Self

from cabinbench.attacks.base import Attack, Proposal, Sample, Sweep
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.protocols import Clip


class CabinCondition(Attack):
    """A change to the picture at one of five strengths. With no `strength`, each is tried."""

    access = "cabin"
    stopping_settings: ClassVar[set[str]] = {"strength"}  # so each strength has the same draws
    amounts: ClassVar[tuple[float, ...]]
    """How much of the change there is at strengths 1 to 5."""
    words: ClassVar[str]
    """The description for the report, with `{}` for the amount."""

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
        return Proposal(np.rint(np.clip(changed, 0, 255)).astype(np.uint8))

    @abstractmethod
    def apply(self, clip: Clip, amount: float, rng: np.random.Generator) -> NDArray[Any]:
        """The changed clip in grey levels, which needn't be whole or in range."""


def grid_of(clip: Clip) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each pixel's place down and across the frame, 0-1, shaped to go with a frame."""
    down, across = ((np.arange(side) + 0.5) / side for side in clip.shape[1:3])
    return down[:, None, None], across[None, :, None]
