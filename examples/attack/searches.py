"""Attacks as classes, which can ask for the engine's answers or the model's gradients."""

import numpy as np

from cabinbench.plugins import Attack, BudgetedAttack, Clip, Sample, margin_gradient


class Lamp(Attack):
    """Tries coloured lights in the cabin, and keeps the one that does most harm."""

    access = "black-box"
    queries: int = 50
    brightest: int = 20

    def perturb(self, sample: Sample) -> Clip:
        best, lowest = sample.clip, np.inf
        while sample.queries.remaining and lowest >= 0:
            light = sample.rng.integers(-self.brightest, self.brightest, 3, endpoint=True)
            lit = (sample.clip + light).clip(0, 255).astype(np.uint8)
            margin = sample.criterion.margin(sample.queries.query(lit))
            if margin < lowest:
                best, lowest = lit, margin
        return best


class SmallSteps(BudgetedAttack):
    """Follows the gradient, one grey level a step."""

    access = "white-box"
    steps: int = 10

    def perturb(self, sample: Sample) -> Clip:
        clip, change = sample.clip, np.zeros(sample.clip.shape)
        for _ in range(self.steps):
            change -= np.sign(margin_gradient(sample, clip))
            change = change.clip(-self.levels, self.levels)
            clip = (sample.clip + change).clip(0, 255).astype(np.uint8)
        return clip
