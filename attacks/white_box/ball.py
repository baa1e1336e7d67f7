"""The changes that a budget allows. A change is a float tensor of the clip's shape."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_HALVINGS = 10


class LinfBall:
    def __init__(self, clean: Tensor, eps: float, frames: Sequence[int]) -> None:
        self.eps = self._radius(eps)
        self.mask = torch.zeros(len(clean), 1, 1, 1, device=clean.device)
        self.mask[list(frames)] = 1
        self._low = (-clean).clamp(min=-self.eps) * self.mask
        self._high = (255 - clean).clamp(max=self.eps) * self.mask

    @staticmethod
    def _radius(eps: float) -> float:
        return math.floor(eps)

    def clamped(self, change: Tensor) -> Tensor:
        """Within the chosen frames and the range of a pixel."""
        return change.clamp(self._low, self._high)

    def direction(self, gradient: Tensor) -> Tensor:
        """The steepest way down, of length 1."""
        return -gradient.sign() * self.mask

    def project(self, change: Tensor) -> Tensor:
        return self.clamped(change)

    def whole(self, change: Tensor) -> Tensor:
        """An allowed change in whole grey levels, for one that was projected."""
        return change.round()

    def random(self, rng: np.random.Generator) -> Tensor:
        return self.project(self.eps * self._uniform(rng))

    def _uniform(self, rng: np.random.Generator) -> Tensor:
        draws = rng.random(self._low.shape, np.float32) * 2 - 1
        return torch.tensor(draws, device=self.mask.device) * self.mask


class L2Ball(LinfBall):
    @staticmethod
    def _radius(eps: float) -> float:
        return eps

    def direction(self, gradient: Tensor) -> Tensor:
        return -_unit(gradient * self.mask)

    def project(self, change: Tensor) -> Tensor:
        change = self.clamped(change)
        return change * (self.eps / max(self.eps, length(change)))

    def whole(self, change: Tensor) -> Tensor:
        return self.whole_of_length(change, self.eps)

    def random(self, rng: np.random.Generator) -> Tensor:
        return self.project(_unit(self._uniform(rng)) * self.eps * rng.random())

    def whole_of_length(self, change: Tensor, most: float) -> Tensor:
        """`change`, scaled so that it has this length after rounding.

        Plain rounding would wipe out a change of under half a level a pixel. This spends the
        length on the largest parts instead.
        """
        unit, squares = _unit(change), math.floor(most * most)
        low, high = 0.0, most + math.sqrt(change.numel()) / 2
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            fits = self.clamped((middle * unit).round()).double().square().sum() <= squares
            low, high = (middle, high) if fits else (low, middle)
        short, long = (self.clamped((scale * unit).round()).double() for scale in (low, high))
        # Values that tie all round up together, so those are taken one by one.
        extra = (long.square() - short.square()).flatten().cumsum(0).view_as(change)
        return torch.where(extra <= squares - short.square().sum(), long, short).float()


def length(change: Tensor) -> float:
    return float(change.double().norm())


def _unit(change: Tensor) -> Tensor:
    return (change.double() / (length(change) or 1)).float()
