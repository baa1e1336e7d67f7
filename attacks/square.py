"""Square Attack (Andriushchenko et al., 2020): PGD's budget, with only the engine's answers."""

import math
from bisect import bisect_left
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field
from typing_extensions import Self

from cabinbench.attacks.base import DEFAULT_QUERIES, REUSE_MARGIN, Proposal, Sample
from cabinbench.attacks.budget import NORM_NAMED, BudgetedAttack
from cabinbench.attacks.frames import frames_for
from cabinbench.attacks.querying import QuerySearch
from cabinbench.core.model.description import ModelCard
from cabinbench.core.protocols import Clip
from cabinbench.core.registry import register

_FIRST_AREA = 0.8
_HALVED_AFTER = (0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)  # shares of the queries


@register("attack", "square")
class Square(BudgetedAttack):
    access = "black-box"
    stopping_settings: ClassVar[set[str]] = {"margin"}

    norm: Annotated[Literal["linf"], NORM_NAMED] = Field(default="linf", description="linf")
    queries: int = Field(
        default=DEFAULT_QUERIES, ge=1, description="a whole number of queries, from 1"
    )
    margin: float | None = Field(default=None, ge=0, description="a logit margin, 0 or more")

    def prepared(self, card: ModelCard, *, for_reuse: bool) -> Self:
        margin = REUSE_MARGIN * for_reuse if self.margin is None else self.margin
        return super().prepared(card, for_reuse=for_reuse).with_settings(margin=margin)

    def describe(self) -> str:
        method = f"trying up to {self.queries} random squares"
        return self._in_words("Sees only the engine's answers.", method)

    def perturb(self, sample: Sample) -> Proposal:
        rng, frames = sample.rng, frames_for(self.frame, sample)
        _, height, width, _ = sample.clip.shape
        querying = QuerySearch[Clip](sample, self.margin or 0)

        def moved(part: Clip, signs: tuple[int, ...]) -> Clip:
            return np.asarray(
                (part + self.levels * rng.choice([-1, 1], signs)).clip(0, 255), np.uint8
            )

        stripes = sample.clip.copy()
        stripes[frames] = moved(sample.clip[frames], (1, 1, width, sample.channels))
        querying.ask(stripes, stripes)
        while not querying.done and self.levels:
            assert querying.best is not None
            area = _FIRST_AREA / 2 ** bisect_left(
                _HALVED_AFTER, querying.queries.spent / self.queries
            )
            side = min(max(1, round(math.sqrt(area * height * width))), height, width)
            top, left = rng.integers(height - side + 1), rng.integers(width - side + 1)
            # On any run of frames: a lasting square changes the look, and a brief one the motion.
            first, last = sorted(rng.integers(len(frames), size=2))
            box = (frames[first : last + 1], slice(top, top + side), slice(left, left + side))
            candidate = querying.best.copy()
            candidate[box] = moved(sample.clip[box], (1, 1, 1, sample.channels))
            if not np.array_equal(candidate[box], querying.best[box]):
                querying.ask(candidate, candidate)
        assert querying.best is not None
        return Proposal(querying.best, querying.first_success)
