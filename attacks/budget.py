"""Attacks that may change a clip by at most `eps` grey levels."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from typing_extensions import Self

from cabinbench.attacks.base import Proposal, Sweep, TargetableAttack, Threat
from cabinbench.attacks.frames import Frames, check_frames, frames_in_words
from cabinbench.core.errors import InputError
from cabinbench.core.extras import require
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.description import ModelCard
from cabinbench.core.protocols import Clip

DEFAULT_EPS = 8
_L2_STEPS_PER_DOUBLING = 4


def change_of(clean: Clip, changed: Clip) -> Clip:
    """How far each value moved."""
    return np.maximum(clean, changed) - np.minimum(clean, changed)


def length_of_change(clean: Clip, changed: Clip) -> float:
    return math.sqrt(np.square(change_of(clean, changed), dtype=np.uint16).sum(dtype=np.int64))


@dataclass(frozen=True)
class PixelBudget:
    """The threat model of an attack that may move the pixels of `frames` by at most `eps`."""

    eps: float
    norm: str = "linf"
    frames: Frames = None

    def values_in_reach(self, shape: ClipShape, *, grey: bool | None = False) -> int:
        """How many of a clip's values may change. For a grey model, a pixel is one value."""
        count = len(self.frames) if isinstance(self.frames, tuple) else 1
        pixels = (shape.frames if self.frames is None else count) * shape.height * shape.width
        return pixels if grey else 3 * pixels

    def violation(self, clean: Clip, proposal: Proposal) -> str | None:
        by_frame = change_of(clean, proposal.clip).max(axis=(1, 2, 3))
        changed = set(np.flatnonzero(by_frame).tolist())
        if isinstance(self.frames, tuple) and (others := changed - set(self.frames)):
            return f"frame {min(others)} changed"
        if isinstance(self.frames, str) and len(changed) > 1:
            return f"{len(changed)} frames changed, and only one may"
        if self.norm == "l2":
            length = length_of_change(clean, proposal.clip)
            return f"it moved by {length:g}, past eps {self.eps:g}" if length > self.eps else None
        moved = int(by_frame.max())
        return f"a pixel moved by {moved}, past eps {self.eps:g}" if moved > self.eps else None


def _over_255(value: object) -> object:
    return value.replace(" ", "").removesuffix("/255") if isinstance(value, str) else value


def _in_grey_levels(eps: float) -> float:
    if 0 < eps < 1:
        raise ValueError(
            f"is in grey levels (0-255), and {eps:g} of one changes no 8-bit pixel; "
            f"for {eps:g} of the full range, write eps={max(1, round(eps * 255))}"
        )
    return eps


def _norm_named(value: object) -> object:
    name = str(value).lower().replace("-", "")
    return {"inf": "linf", "linfinity": "linf", "2": "l2"}.get(name, name)


GreyLevels = Annotated[float, BeforeValidator(_over_255), AfterValidator(_in_grey_levels)]
NORM_NAMED = BeforeValidator(_norm_named)
_LEVELS = "grey levels, such as 8, or a range such as 1..16"


class BudgetedAttack(TargetableAttack):
    """An attack with the settings `eps`, `norm` and `frame`, which the judge holds it to."""

    eps: GreyLevels | None = Field(default=None, ge=0, le=1e7, description=_LEVELS)
    eps_from: GreyLevels | None = Field(default=None, gt=0, description="a range from 1 or more")
    norm: Annotated[Literal["linf", "l2"], NORM_NAMED] = Field(
        default="linf", description="linf or l2"
    )
    frame: Frames = None

    @model_validator(mode="before")
    @classmethod
    def _split_range(cls, data: object) -> object:
        if isinstance(data, Mapping) and ".." in str(data.get("eps")):
            low, _, high = data["eps"].partition("..")
            return {**data, "eps_from": low or "1", "eps": high}
        return data

    @model_validator(mode="after")
    def _check_budget(self) -> "BudgetedAttack":
        if self.norm == "linf" and self.budget > 255:
            raise ValueError(f"eps has a wrong value ({self.eps:g}); give grey levels up to 255")
        if self.eps_from and (self.eps is None or self.eps_from >= self.eps):
            raise ValueError("eps: write a range from low to high, such as 1..16")
        if self.eps_from and self.frame == "each":
            raise ValueError("give a range of eps or frame=each, not both")
        return self

    @property
    def budget(self) -> float:
        return DEFAULT_EPS if self.eps is None else self.eps

    @property
    def levels(self) -> int:
        """The whole grey levels that fit in an L-infinity budget."""
        return int(self.budget)

    @property
    def pixel_budget(self) -> PixelBudget:
        return PixelBudget(self.budget, self.norm, self.frame)

    @property
    def needs_gradients(self) -> bool:
        return super().needs_gradients or self.frame == "salient"

    def prepared(self, card: ModelCard, *, for_reuse: bool) -> Self:
        shape, eps = card.clip, self.budget
        check_frames(self.frame, shape.frames)
        if self.frame == "salient":
            require("captum", "frame=salient")
        if self.norm == "l2" and self.eps is None:  # as long as the default change to every value
            values = self.pixel_budget.values_in_reach(shape, grey=card.grey)
            eps = round(DEFAULT_EPS * math.sqrt(values))
        if self.target is not None and self.access == "control":
            raise InputError("target: noise can't be aimed")
        return super().prepared(card, for_reuse=for_reuse).with_settings(eps=float(eps))

    def sweep(self, shape: ClipShape) -> Sweep | None:
        if self.frame == "each":
            return Sweep("frame", tuple(range(shape.frames)))
        if self.eps_from is None:
            return None
        if self.norm == "linf":
            return Sweep("eps", tuple(range(int(self.eps_from), self.levels + 1)), nested=True)
        count = math.ceil(_L2_STEPS_PER_DOUBLING * math.log2(self.budget / self.eps_from))
        between = np.geomspace(self.eps_from, self.budget, count, endpoint=False).round()
        return Sweep("eps", tuple(sorted({*between.tolist(), self.budget})), nested=True)

    def at(self, value: float) -> Self:
        if self.frame == "each":
            return self.with_settings(frame=(int(value),))
        return self.with_settings(eps=float(value), eps_from=None)

    def threat(self, shape: ClipShape) -> Threat:
        return self.pixel_budget

    def _in_words(self, opening: str, method: str) -> str:
        move = f"Moves each pixel by at most {self.levels} of 255 grey levels"
        if self.norm == "l2":
            move = f"Makes a change whose Euclidean length is at most {self.budget:g} grey levels"
        search = " It looks for the smallest budget that fools each clip." if self.eps_from else ""
        limits = frames_in_words(self.frame) + search + self._aim_in_words
        return f"{opening} {move}, {method}.{limits}".strip()
