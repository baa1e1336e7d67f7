"""The L2 attack of Carlini and Wagner (2017): the shortest change that fools the model."""

import math
from typing import TYPE_CHECKING, Annotated, Literal, cast

from pydantic import Field
from typing_extensions import Self

from cabinbench.attacks.base import REUSE_MARGIN
from cabinbench.attacks.budget import NORM_NAMED
from cabinbench.attacks.white_box.descent import Iterative, Repeats, Steps
from cabinbench.core.model.description import ModelCard
from cabinbench.core.registry import register

if TYPE_CHECKING:
    from torch import Tensor

    from cabinbench.attacks.white_box.ball import L2Ball, LinfBall
    from cabinbench.attacks.white_box.state import AttackState

_LEAST_RATE = 0.3  # grey levels; slower, and no value would come to round up
_TRIMS = 6
_LARGEST_C = 1e15  # long after the length has ceased to matter, and before float32 overflows


@register("attack", "cw")
class CarliniWagner(Iterative):
    """Adam on `length ** 2 + c * max(0, margin + confidence)`, and a bisection of c."""

    norm: Annotated[Literal["l2"], NORM_NAMED] = Field(default="l2", description="l2")
    steps: Steps = 30
    searches: Repeats = 5
    confidence: float | None = Field(default=None, ge=0, description="a logit margin, 0 or more")

    @property
    def stops_early(self) -> bool:
        return True

    def prepared(self, card: ModelCard, *, for_reuse: bool) -> Self:
        confidence = REUSE_MARGIN * for_reuse if self.confidence is None else self.confidence
        return super().prepared(card, for_reuse=for_reuse).with_settings(confidence=confidence)

    def describe(self) -> str:
        return self._with_weights("and as much shorter as still fools the model")

    def descend(self, state: "AttackState", ball: "LinfBall") -> None:
        gradient, confidence = ball.masked(state.clean_gradient()), self.confidence or 0
        search = _ShortestChange(state, cast("L2Ball", ball), confidence, gradient)
        c, too_low, enough = _first_c(gradient, abs(state.margin) + confidence), 0.0, math.inf
        for _ in range(self.searches):
            if search.descend(c, self.steps):
                enough = c
            else:
                too_low = c
            c = c * 10 if math.isinf(enough) else math.sqrt(too_low * enough) or enough / 3
            if c > _LARGEST_C:
                break
        search.finish()


def _length(change: "Tensor") -> float:
    return float(change.double().norm())


def _first_c(gradient: "Tensor", margin: float) -> float:
    """A c that would take a linear model twice as far as needed, whatever its logits' scale."""
    steepness = gradient.abs().double()
    if not steepness.any():
        return 1.0
    c = max(4 * margin / _length(gradient) ** 2, 1 / float(steepness.max()))
    while (steepness * (c * steepness / 2).round()).sum() <= 2 * margin:  # rounding loses some
        c *= 1.25
    return c


class _ShortestChange:
    def __init__(
        self, state: "AttackState", ball: "L2Ball", confidence: float, gradient: "Tensor"
    ) -> None:
        self._state, self._ball, self._confidence = state, ball, confidence
        self._gradient, self._shortest = gradient, math.inf
        self._direction = -gradient
        """Of the shortest success before rounding, or else of the last descent."""

    def descend(self, c: float, steps: int) -> bool:
        """Whether any step fooled the model. Gradients are taken at the rounded clip."""
        from torch.optim import Adam

        change, fooled = self._gradient.new_zeros(self._gradient.shape), False
        rate = c * _length(self._gradient) / 2 / math.sqrt(change.numel())
        rate = min(16, max(_LEAST_RATE, rate))
        adam = Adam([change], rate, betas=(0.7, 0.99), eps=1e-12)
        pull: Tensor | None = self._gradient
        for step in range(steps):
            change.grad = 2 * change if pull is None else 2 * change + c * self._ball.masked(pull)
            adam.param_groups[0]["lr"] = rate * (1 - step / steps)
            adam.step()
            change.copy_(self._ball.clamp(change))
            if self._try_change(change.round(), unrounded=change):
                fooled, pull = True, None
            else:
                pull = self._state.gradient()
        if math.isinf(self._shortest):
            self._direction = change
        return fooled

    def finish(self) -> None:
        """Trim the best change to the line, or fit it into the budget if it is too long."""
        low, high = 0.0, min(self._shortest, self._ball.eps)
        if self._shortest > self._ball.eps and not self._try_change(self._of_length(high)):
            return
        for _ in range(_TRIMS):
            middle = (low + high) / 2
            low, high = (
                (low, middle) if self._try_change(self._of_length(middle)) else (middle, high)
            )
        # The engine's line may lie a little further out than PyTorch's.
        while high < self._ball.eps and not self._state.best_fools_engine():
            high = min(1.1 * high + 1, self._ball.eps)
            change = self._of_length(high)
            self._state.forward(change, for_gradient=False)
            if self._state.margin < 0:
                self._state.keep(change)

    def _of_length(self, most: float) -> "Tensor":
        return self._ball.round_to_length(self._direction, most)

    def _try_change(self, change: "Tensor", unrounded: "Tensor | None" = None) -> bool:
        """Whether it fools the model with the confidence that was asked for."""
        self._state.forward(change, for_gradient=unrounded is not None)
        size, margin = _length(change), self._state.margin
        fooled = margin < -self._confidence
        is_shorter = fooled and size < self._shortest
        is_nearer = self._shortest > self._ball.eps and margin < self._state.best_margin
        if is_shorter:
            self._shortest = size
            self._direction = self._direction if unrounded is None else unrounded.clone()
        if size <= self._ball.eps and (is_shorter or is_nearer):
            self._state.keep(change)
        return fooled
