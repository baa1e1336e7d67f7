"""The changes that a budget allows. A change is a float tensor of the clip's shape."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_HALVINGS = 10


class LinfBall:
    """Each value may move by at most `eps` grey levels, in the listed `frames` alone.

    With `grey`, a change has one channel, which is added to all three. A colour pixel's channels
    may then pass the ends of their range, so the sum must be clamped.
    """

    def __init__(
        self, clean: Tensor, eps: float, frames: Sequence[int], *, grey: bool = False
    ) -> None:
        self.eps, self._mask = self._radius(eps), None
        if len(frames) < len(clean):
            self._mask = clean.new_zeros(len(clean), 1, 1, 1)
            self._mask[list(frames)] = 1
        darkest, brightest = clean.aminmax(dim=-1, keepdim=True) if grey else (clean, clean)
        self._low = self.masked((-brightest).clamp_(min=-self.eps))
        self._high = self.masked((255 - darkest).clamp_(max=self.eps))

    @staticmethod
    def _radius(eps: float) -> float:
        return math.floor(eps)

    def masked(self, change: Tensor) -> Tensor:
        """With zeros in the frames that may not change."""
        return change if self._mask is None else change * self._mask

    def clamp(self, change: Tensor) -> Tensor:
        """Keep it within the chosen frames and the range of a pixel."""
        return change.clamp(self._low, self._high)

    def direction(self, gradient: Tensor) -> Tensor:
        """The steepest way down, of length 1."""
        return self.masked(gradient.sign().neg_())

    def project(self, change: Tensor) -> Tensor:
        return self.clamp(change)

    def round(self, change: Tensor) -> Tensor:
        """A projected change in whole grey levels, still within the budget."""
        return change.round()

    def random(self, rng: np.random.Generator) -> Tensor:
        return self.project(self._uniform(rng).mul_(self.eps))

    def _uniform(self, rng: np.random.Generator) -> Tensor:
        draws = torch.from_numpy(rng.random(self._low.shape, np.float32))
        return self.masked(draws.to(self._low.device).mul_(2).sub_(1))


class L2Ball(LinfBall):
    """The change may have a Euclidean length of at most `eps`."""

    @staticmethod
    def _radius(eps: float) -> float:
        return eps

    def direction(self, gradient: Tensor) -> Tensor:
        return -_unit(self.masked(gradient))

    def project(self, change: Tensor) -> Tensor:
        change = self.clamp(change)
        return change * (self.eps / _squared_length(change).sqrt().clamp(min=self.eps)).float()

    def round(self, change: Tensor) -> Tensor:
        return self.round_to_length(change, self.eps)

    def random(self, rng: np.random.Generator) -> Tensor:
        return self.project(_unit(self._uniform(rng)) * self.eps * rng.random())

    def round_to_length(self, change: Tensor, most: float) -> Tensor:
        """The change, scaled so that it has this length after rounding.

        Plain rounding would wipe out a change of under half a level a pixel. This spends the
        length on the largest parts instead.
        """
        unit, allowed = _unit(change), math.floor(most * most)

        def rounded(scale: Tensor) -> Tensor:
            return self.clamp((scale.float() * unit).round()).double()

        # The bounds are tensors, so that a GPU is never waited for.
        low = change.new_zeros((), dtype=torch.float64)
        high = low + most + math.sqrt(change.numel()) / 2
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            fits = _squared_length(rounded(middle)) <= allowed
            low, high = middle.where(fits, low), high.where(fits, middle)
        short, long = rounded(low), rounded(high)
        # Values that tie all round up together, so those are taken one by one.
        extra = (long.square() - short.square()).flatten().cumsum(0).view(change.shape)
        return long.where(extra <= allowed - _squared_length(short), short).float()


def _squared_length(change: Tensor) -> Tensor:
    return change.double().square().sum()


def _unit(change: Tensor) -> Tensor:
    length = _squared_length(change).sqrt()
    return (change.double() / length.where(length > 0, 1)).float()
