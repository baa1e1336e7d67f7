"""The in-vehicle paper's sanity check: black out what the model relies on most."""

from dataclasses import dataclass
from typing import Annotated, Literal, get_args

import numpy as np
from pydantic import BeforeValidator, Field
from typing_extensions import Self

from cabinbench.attacks.base import Attack, Heat, Proposal, Sample, Threat
from cabinbench.core.errors import InputError
from cabinbench.core.extras import require
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.description import ModelCard
from cabinbench.core.protocols import Clip
from cabinbench.core.registry import register
from cabinbench.core.settings import LOWER_CASE

Chooser = Literal[
    "saliency", "deconvolution", "input-x-gradient", "guided-backprop", "grad-cam", "random"
]
_PAPER_REGION, _PAPER_SIDE = 40, 224


@dataclass(frozen=True)
class ErasedRegion:
    """The threat model of blacking out one region of one frame."""

    height: int
    width: int

    def violation(self, clean: Clip, proposal: Proposal) -> str | None:
        changed = (proposal.clip != clean).any(axis=-1)
        extent = [int(np.ptp(axis)) + 1 if axis.size else 0 for axis in np.nonzero(changed)]
        if any(np.greater(extent, (1, self.height, self.width))):
            return f"it changed more than {self.width} x {self.height} pixels of one frame"
        return "a changed pixel isn't black" if proposal.clip[changed].any() else None


@register("attack", "erase")
class Erase(Attack):
    access = "saliency"

    part: Annotated[Literal["frame", "region"], LOWER_CASE] = Field(
        default="frame", description="frame or region"
    )
    by: Annotated[Chooser, BeforeValidator(lambda name: name.lower().replace("_", "-"))] = Field(
        default="saliency", description=f"one of: {', '.join(get_args(Chooser))}"
    )
    size: int | None = Field(default=None, ge=1, description="the region's side in pixels")

    @property
    def needs_gradients(self) -> bool:
        return self.by != "random"

    @property
    def is_control(self) -> bool:
        return self.by == "random"

    def prepared(self, card: ModelCard, *, for_reuse: bool) -> Self:
        side = min(card.clip.height, card.clip.width)
        if self.size and self.part == "frame":
            raise InputError("size goes with part=region")
        if self.size and self.size > side:
            raise InputError(f"size: the model's frames have a side of only {side} pixels")
        if self.needs_gradients:
            require("captum", "saliency")
        if self.part == "frame":
            return self
        return self.with_settings(
            size=self.size or max(1, round(_PAPER_REGION * side / _PAPER_SIDE))
        )

    def control(self) -> str | None:
        size = f",size={self.size}" if self.size else ""
        return None if self.by == "random" else f"erase:part={self.part},by=random{size}"

    def describe(self) -> str:
        what = f"{self.size} x {self.size} pixels of one frame" if self.size else "one frame"
        how = "at random" if self.by == "random" else f"as the most important by {self.by}"
        return f"Blacks out {what}, chosen {how}."

    def threat(self, shape: ClipShape) -> Threat:
        return ErasedRegion(self.size or shape.height, self.size or shape.width)

    def perturb(self, sample: Sample) -> Proposal:
        frames, height, width, _ = sample.clip.shape
        tall, wide, heat = self.size or height, self.size or width, None
        if self.by == "random":
            frame, top, left = sample.rng.integers([frames, height - tall + 1, width - wide + 1])
        else:
            from cabinbench.attacks.saliency.maps import heat_of

            heat = heat_of(sample, self.by)
            frame = heat.sum((1, 2)).argmax()
            top, left = hottest_box(heat[frame], tall, wide)
        erased = sample.clip.copy()
        erased[frame, top : top + tall, left : left + wide] = 0
        return Proposal(erased, heat=heat)


def hottest_box(heat: Heat, height: int, width: int) -> tuple[int, int]:
    """The top and left of the box with the largest sum, in one frame."""
    total = np.pad(heat.astype(np.float64).cumsum(0).cumsum(1), ((1, 0), (1, 0)))
    rows = total[height:] - total[:-height]
    sums = rows[:, width:] - rows[:, :-width]
    return divmod(int(sums.argmax()), int(sums.shape[1]))
