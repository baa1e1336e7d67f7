"""The changes that a budget allows. A change is a float tensor of a batch's shape."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_HALVINGS = 10


class LinfBall:
    """Each value may move by at most `eps` grey levels. `frames` lists each clip's that may.

    With `grey`, a change has one channel, which is added to all three. A colour pixel's channels
    may then pass the ends of their range, so the sum must be clamped.
    """

    def __init__(
        self, clean: Tensor, eps: float, frames: Sequence[Sequence[int]], *, grey: bool = False
    ) -> None:
        self.eps = self._radius(eps)
        self.mask = clean.new_zeros(*clean.shape[:2], 1, 1, 1)
        for mask, chosen in zip(self.mask, frames, strict=True):
            mask[list(chosen)] = 1
        darkest, brightest = clean.aminmax(dim=-1, keepdim=True) if grey else (clean, clean)
        self._low = (-brightest).clamp(min=-self.eps) * self.mask
        self._high = (255 - darkest).clamp(max=self.eps) * self.mask

    @staticmethod
    def _radius(eps: float) -> float:
        return math.floor(eps)

    def clamp(self, change: Tensor) -> Tensor:
        """Keep it within the chosen frames and the range of a pixel."""
        return change.clamp(self._low, self._high)

    def direction(self, gradient: Tensor) -> Tensor:
        """The steepest way down, of length 1."""
        return -gradient.sign() * self.mask

    def project(self, change: Tensor) -> Tensor:
        return self.clamp(change)

    def round(self, change: Tensor) -> Tensor:
        """A projected change in whole grey levels, still within the budget."""
        return change.round()

    def random(self, rngs: Sequence[np.random.Generator]) -> Tensor:
        return self.project(self.eps * self._uniform(rngs))

    def _uniform(self, rngs: Sequence[np.random.Generator]) -> Tensor:
        draws = np.stack([rng.random(self._low.shape[1:], np.float32) * 2 - 1 for rng in rngs])
        return torch.from_numpy(draws).to(self.mask.device) * self.mask


class L2Ball(LinfBall):
    """Each clip's change may have a Euclidean length of at most `eps`."""

    @staticmethod
    def _radius(eps: float) -> float:
        return eps

    def direction(self, gradient: Tensor) -> Tensor:
        return -_unit(gradient * self.mask)

    def project(self, change: Tensor) -> Tensor:
        change = self.clamp(change)
        return change * (self.eps / _squared_lengths(change).sqrt().clamp(min=self.eps)).float()

    def round(self, change: Tensor) -> Tensor:
        return self.round_to_length(change, self.eps)

    def random(self, rngs: Sequence[np.random.Generator]) -> Tensor:
        longest = _unit(self._uniform(rngs)) * self.eps
        return self.project(longest * for_each_clip([rng.random() for rng in rngs], longest))

    def round_to_length(self, change: Tensor, most: float) -> Tensor:
        """The change, scaled so that it has this length after rounding.

        Plain rounding would wipe out a change of under half a level a pixel. This spends the
        length on the largest parts instead.
        """
        unit, allowed = _unit(change), math.floor(most * most)

        def rounded(scale: Tensor) -> Tensor:
            return self.clamp((scale.float() * unit).round()).double()

        low = torch.zeros_like(_squared_lengths(change))
        high = low + most + math.sqrt(change[0].numel()) / 2
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            fits = _squared_lengths(rounded(middle)) <= allowed
            low, high = middle.where(fits, low), high.where(fits, middle)
        short, long = rounded(low), rounded(high)
        # Values that tie all round up together, so those are taken one by one.
        extra = (long.square() - short.square()).flatten(1).cumsum(1).view_as(change)
        return long.where(extra <= allowed - _squared_lengths(short), short).float()


def for_each_clip(values: Sequence[float], batch: Tensor) -> Tensor:
    """One number a clip, shaped so that it can multiply the batch."""
    return batch.new_tensor(values).view(-1, 1, 1, 1, 1)


def _squared_lengths(change: Tensor) -> Tensor:
    return change.double().square().sum((1, 2, 3, 4), keepdim=True)


def _unit(change: Tensor) -> Tensor:
    lengths = _squared_lengths(change).sqrt()
    return (change.double() / lengths.where(lengths > 0, 1)).float()
