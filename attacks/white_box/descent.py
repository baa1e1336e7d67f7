"""FGSM (Goodfellow et al., 2015), PGD (Madry et al., 2018) and APGD (Croce and Hein, 2020).

Each works on a whole batch. The position is kept in floats, so that steps of under one grey level
add up. Torch is imported only when an attack runs, since a board reads these settings without it.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field
from typing_extensions import Self

from cabinbench.attacks.base import Attempt, Batch, Proposal
from cabinbench.attacks.budget import BudgetedAttack
from cabinbench.attacks.frames import frames_for
from cabinbench.core.errors import AttackError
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

    def propose(self, batch: Batch) -> Sequence[Attempt]:
        from cabinbench.attacks.white_box.state import attack_batch

        if not self.budget:
            return [Proposal(sample.clip) for sample in batch.samples]
        try:
            frames = [frames_for(self.frame, sample) for sample in batch.samples]
        except AttackError as error:  # a clip has no salient frame, which mustn't stop the others
            return self.propose_singly(batch) if batch.samples[1:] else [error]
        stop = self.stops_when_fooled
        return attack_batch(batch.samples, self.descend, self.pixel_budget, frames, stop=stop)

    def propose_singly(self, batch: Batch) -> list[Attempt]:
        return [WhiteBox.propose(self, Batch([sample]))[0] for sample in batch.samples]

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
                position = ball.project(position + size * ball.direction(state.gradient()))
                state.try_change(ball.round(position), for_gradient=step + 1 < self.steps)

    def _random_starts(self, state: "AttackState", ball: "LinfBall") -> Iterator["Tensor"]:
        """Later starts are only for the samples that still hold."""
        for _ in range(self.restarts):
            position = ball.random([sample.rng for sample in state.samples])
            state.forward(position.round())
            yield position
            state.drop_fooled()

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
        """Every variable holds a value for each clip."""
        ones = position.new_ones(len(position), 1, 1, 1, 1)
        size, share, previous, gradient = 2 * ball.eps * ones, ones, position, state.gradient()
        loss = lowest = lowest_at_check = math.inf * ones
        best_position, best_gradient, was_halved = position, gradient, ones.bool()
        for period in checking_periods(self.steps):
            gains = 0 * ones
            for _ in range(period):
                stepped = ball.project(position + size * ball.direction(gradient))
                move = share * (stepped - position) + (1 - share) * (position - previous)
                previous, position = position, ball.project(position + move)
                state.try_change(ball.round(position))
                gradient, share = state.gradient(), _NEW_STEP_SHARE * ones
                earlier_loss, loss = loss, state.loss_values()
                gains += loss < earlier_loss
                best_position = _choose(loss < lowest, position, best_position)
                best_gradient = _choose(loss < lowest, gradient, best_gradient)
                lowest = lowest.minimum(loss)
            is_stuck = ~was_halved & (lowest >= lowest_at_check)
            was_halved, lowest_at_check = (gains < _ENOUGH_GAINS * period) | is_stuck, lowest
            size, loss = _choose(was_halved, size / 2, size), _choose(was_halved, lowest, loss)
            position = _choose(was_halved, best_position, position)
            gradient = _choose(was_halved, best_gradient, gradient)
            # A clip that is back where it just was has no momentum.
            has_moved = (position != previous).flatten(1).any(1).view_as(ones)
            share = _choose(was_halved & ~has_moved, ones, share)


def _choose(flags: "Tensor", if_true: "Tensor", otherwise: "Tensor") -> "Tensor":
    """Clip by clip. If all the clips agree, nothing is copied."""
    if flags.all():
        return if_true
    return if_true.where(flags, otherwise) if flags.any() else otherwise


def checking_periods(steps: int) -> Iterator[int]:
    """APGD's schedule: 22% of the steps, then 3 points fewer each time, down to 6%."""
    percent, left = 22, steps
    while left:
        period = min(left, math.ceil(steps * percent / 100))
        yield period
        percent, left = max(6, percent - 3), left - period
