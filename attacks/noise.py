"""Random noise: the control that shows what a budget does with no attacker behind it."""

import math

import numpy as np

from cabinbench.attacks.base import Proposal, Sample
from cabinbench.attacks.budget import BudgetedAttack
from cabinbench.attacks.frames import frames_for
from cabinbench.core.registry import register


@register("attack", "noise")
class Noise(BudgetedAttack):
    access = "control"

    def describe(self) -> str:
        return self._in_words("", "up or down at random")

    def perturb(self, sample: Sample) -> Proposal:
        frames, noisy = frames_for(self.frame, sample), sample.clip.copy()
        chosen = sample.clip[frames]
        shape = (*chosen.shape[:-1], sample.channels)
        count = math.prod(shape)
        moves = (sample.rng.integers(0, 2, count, np.int32) * 2 - 1) * self.levels
        if self.norm == "l2" and self.levels:  # whole levels, on as many values as fit
            level = math.ceil(self.budget / math.sqrt(count))
            moved = sample.rng.permutation(count) < int(self.budget**2) // level**2
            moves = np.sign(moves) * level * moved
        noisy[frames] = np.clip(chosen + moves.reshape(shape), 0, 255)
        return Proposal(noisy)
