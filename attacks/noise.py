"""Random noise: the control that shows what a budget does with no attacker behind it."""

import math

import numpy as np

from cabinbench.attacks.base import Case, Proposal
from cabinbench.attacks.budget import BudgetedAttack
from cabinbench.attacks.frames import frames_for


class Noise(BudgetedAttack):
    access = "control"

    def describe(self) -> str:
        return self._in_words("", "up or down at random")

    def propose(self, case: Case) -> Proposal:
        frames, noisy = frames_for(self.frame, case), case.clip.copy()
        chosen = case.clip[frames]
        moves = (case.rng.integers(0, 2, chosen.size, np.int32) * 2 - 1) * self.levels
        if self.norm == "l2" and self.levels:  # whole levels, on as many values as fit
            level = math.ceil(self.budget / math.sqrt(chosen.size))
            moved = case.rng.permutation(chosen.size) < int(self.budget**2) // level**2
            moves = np.sign(moves) * level * moved
        noisy[frames] = np.clip(chosen + moves.reshape(chosen.shape), 0, 255)
        return Proposal(noisy)
