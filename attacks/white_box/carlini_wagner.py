"""The L2 attack of Carlini and Wagner (2017): the shortest change that meets the goal."""

import math

import torch
from torch import Tensor

from cabinbench.attacks.white_box.ball import L2Ball, LinfBall, length
from cabinbench.attacks.white_box.pursuit import Pursuit

_LEAST_RATE = 0.3  # grey levels; slower, and no value would come to round up
_TRIMS = 6
_LARGEST_C = 1e15  # long after the length has ceased to matter, and before float32 overflows


def shortest_change(
    pursuit: Pursuit, ball: LinfBall, *, steps: int, searches: int, confidence: float
) -> None:
    """Adam on `length ** 2 + c * max(0, margin + confidence)`, and a bisection of c."""
    assert isinstance(ball, L2Ball)
    margin, gradient = pursuit.at_clean()
    search = _Search(pursuit, ball, confidence, gradient * ball.mask)
    c, too_low, enough = _first_c(gradient * ball.mask, abs(margin) + confidence), 0.0, math.inf
    for _ in range(searches):
        if search.descend(c, steps):
            enough = c
        else:
            too_low = c
        c = c * 10 if math.isinf(enough) else math.sqrt(too_low * enough) or enough / 3
        if c > _LARGEST_C:
            break
    search.finish()


def _first_c(gradient: Tensor, margin: float) -> float:
    """It would take a linear model twice as far as needed, whatever the scale of its logits."""
    steepness = gradient.abs().double()
    if not steepness.any():
        return 1.0
    c = max(4 * margin / length(gradient) ** 2, 1 / float(steepness.max()))
    while (steepness * (c * steepness / 2).round()).sum() <= 2 * margin:  # rounding loses some
        c *= 1.25
    return c


class _Search:
    def __init__(self, pursuit: Pursuit, ball: L2Ball, confidence: float, gradient: Tensor) -> None:
        self._pursuit, self._ball, self._confidence = pursuit, ball, confidence
        self._gradient = gradient
        self._shortest = math.inf
        self._direction = -gradient
        """Of the shortest success before rounding, or else of the last descent."""

    def descend(self, c: float, steps: int) -> bool:
        """Whether any step met the goal. Gradients are taken at the rounded clip."""
        change, met = torch.zeros_like(self._gradient), False
        rate = min(16, max(_LEAST_RATE, c * length(self._gradient) / 2 / math.sqrt(change.numel())))
        adam = torch.optim.Adam([change], rate, betas=(0.7, 0.99), eps=1e-12)
        pull: Tensor | float = self._gradient
        for step in range(steps):
            change.grad = 2 * change + c * pull * self._ball.mask
            adam.param_groups[0]["lr"] = rate * (1 - step / steps)
            adam.step()
            change.copy_(self._ball.clamped(change))
            reading = self._pursuit.look(change.round())
            if self._note(change.round(), reading.margin, change):
                met, pull = True, 0
            else:
                pull = reading.gradient()
        if math.isinf(self._shortest):
            self._direction = change
        return met

    def finish(self) -> None:
        """Trims the best change to the line, or fits it into the budget if it is too long."""
        low, high = 0.0, min(self._shortest, self._ball.eps)
        if self._shortest > self._ball.eps and not self._try(high):
            return
        for _ in range(_TRIMS):
            middle = (low + high) / 2
            low, high = (low, middle) if self._try(middle) else (middle, high)
        # The engine's line may lie a little further out than PyTorch's.
        while high < self._ball.eps and not self._pursuit.fools_engine(self._pursuit.best):
            high = min(1.1 * high + 1, self._ball.eps)
            change = self._ball.whole_of_length(self._direction, high)
            margin = self._pursuit.look(change, for_gradient=False).margin
            if margin < 0:
                self._pursuit.keep(change, margin)

    def _try(self, most: float) -> bool:
        change = self._ball.whole_of_length(self._direction, most)
        return self._note(change, self._pursuit.look(change, for_gradient=False).margin)

    def _note(self, change: Tensor, margin: float, unrounded: Tensor | None = None) -> bool:
        """Whether it meets the goal with confidence."""
        size, met = length(change), margin < -self._confidence
        shorter = met and size < self._shortest
        none_kept = self._shortest > self._ball.eps
        if shorter:
            self._shortest = size
            self._direction = self._direction if unrounded is None else unrounded.clone()
        if size <= self._ball.eps and (shorter or (none_kept and margin < self._pursuit.lowest)):
            self._pursuit.keep(change, margin)
        return met
