"""FGSM (Goodfellow et al., 2015), PGD (Madry et al., 2018) and APGD (Croce and Hein, 2020).

The position is kept in floats, so that steps of under one grey level add up. Torch is imported
only when an attack runs, since a board reads these settings without it.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field
from typing_extensions import Self

from cabinbench.attacks.base import Proposal, Sample
from cabinbench.attacks.budget import BudgetedAttack
from cabinbench.attacks.frames import frames_for
from cabinbench.core.model.description import ModelCard
from cabinbench.core.registry import register
from cabinbench.core.settings import LOWER_CASE

if TYPE_CHECKING:
    from torch import Tensor

    from cabinbench.attacks.white_box.ball import LinfBall
    from cabinbench.attacks.white_box.state import AttackState

Steps = Annotated[int, Field(ge=1, le=100_000, description="a whole number of steps, from 1")]
Repeats = Annotated[int, Field(ge=1, le=1000, description="a whole number, from 1")]

_NEW_STEP_SHARE = 0.75  # APGD's alpha
_ENOUGH_GAINS = 0.75  # and its rho


class WhiteBox(BudgetedAttack):
    """An attack that follows the model's gradient."""

    access = "white-box"

    @abstractmethod
    def descend(self, state: "AttackState", ball: "LinfBall") -> None:
        """Try changes from `ball` on `state`, which keeps the best."""

    @property
    def stops_when_fooled(self) -> bool:
        return False

    def perturb(self, sample: Sample) -> Proposal:
        from cabinbench.attacks.white_box.state import attack_sample

        if not self.budget:
            return Proposal(sample.clip)
        frames, stop = frames_for(self.frame, sample), self.stops_when_fooled
        return attack_sample(sample, self.descend, self.pixel_budget, frames, stop=stop)

    def _with_weights(self, method: str) -> str:
        return self._in_words("Knows the weights.", method)


@register("attack", "fgsm")
class Fgsm(WhiteBox):
    def describe(self) -> str:
        return self._with_weights("in one step along the gradient")

    def descend(self, state: "AttackState", ball: "LinfBall") -> None:
        change = ball.project(ball.eps * ball.direction(state.clean_gradient()))
        state.try_change(ball.round(change), for_gradient=False)


class Iterative(WhiteBox):
    stopping_settings: ClassVar[set[str]] = {"stop"}

    steps: Steps
    stop: Annotated[Literal["fooled", "never"] | None, LOWER_CASE] = Field(
        default=None, description="fooled or never"
    )

    @property
    def stops_when_fooled(self) -> bool:
        return self.stop == "fooled"

    @property
    def stops_early(self) -> bool:
        return self.stops_when_fooled

    def prepared(self, card: ModelCard, *, for_reuse: bool) -> Self:
        usual = "fooled" if self.sweep(card.clip) else "never"
        stop = "never" if for_reuse else self.stop or usual
        return super().prepared(card, for_reuse=for_reuse).with_settings(stop=stop)


@register("attack", "pgd")
class Pgd(Iterative):
    steps: Steps = 20
    restarts: Repeats = 1

    def describe(self) -> str:
        return self._with_weights(
            f"in {self.steps} steps along the gradient{self._starts_in_words}"
        )

    def descend(self, state: "AttackState", ball: "LinfBall") -> None:
        # Long steps reach the budget's edge early; ever shorter ones then settle.
        longest = ball.eps * max(1, 2.5 / self.steps)
        for position in self._random_starts(state, ball):
            for step in range(self.steps):
                size = longest * (1 - step / self.steps)
                position = ball.project(position.add(ball.direction(state.gradient()), alpha=size))
                state.try_change(ball.round(position), for_gradient=step + 1 < self.steps)

    def _random_starts(self, state: "AttackState", ball: "LinfBall") -> Iterator["Tensor"]:
        """Later starts are only for a clip that still holds."""
        for _ in range(self.restarts):
            position = ball.random(state.sample.rng)
            state.forward(position.round())
            yield position
            if state.best_margin < 0:
                return

    @property
    def _starts_in_words(self) -> str:
        return f" from each of {self.restarts} random starts" if self.restarts > 1 else ""


@register("attack", "apgd")
class Apgd(Pgd):
    """PGD with momentum. When gains become rare, it halves the step and goes back to its best."""

    steps: Steps = 100

    def describe(self) -> str:
        return self._with_weights(f"in {self.steps} self-tuning steps{self._starts_in_words}")

    def descend(self, state: "AttackState", ball: "LinfBall") -> None:
        for position in self._random_starts(state, ball):
            self._descend_from(position, state, ball)

    def _descend_from(self, position: "Tensor", state: "AttackState", ball: "LinfBall") -> None:
        size, share, previous, gradient = 2 * ball.eps, 1.0, position, state.gradient()
        loss = lowest = lowest_at_check = math.inf
        best, was_halved = (position, gradient), True
        for period in checking_periods(self.steps):
            gains = 0
            for _ in range(period):
                stepped = ball.project(position + size * ball.direction(gradient))
                move = share * (stepped - position) + (1 - share) * (position - previous)
                previous, position = position, ball.project(position + move)
                state.try_change(ball.round(position))
                gradient, share = state.gradient(), _NEW_STEP_SHARE
                earlier_loss, loss = loss, state.loss.item()
                gains += loss < earlier_loss
                if loss < lowest:
                    best, lowest = (position, gradient), loss
            is_stuck = not was_halved and lowest >= lowest_at_check
            was_halved, lowest_at_check = gains < _ENOUGH_GAINS * period or is_stuck, lowest
            if was_halved:
                size, loss, (position, gradient) = size / 2, lowest, best
                if position.equal(previous):  # back where it just was, it has no momentum
                    share = 1.0


def checking_periods(steps: int) -> Iterator[int]:
    """APGD's schedule: 22% of the steps, then 3 points fewer each time, down to 6%."""
    percent, left = 22, steps
    while left:
        period = min(left, math.ceil(steps * percent / 100))
        yield period
        percent, left = max(6, percent - 3), left - period
