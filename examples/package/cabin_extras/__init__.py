"""A package that adds a cabin condition through an entry point."""

import numpy as np

from cabinbench.plugins import CabinCondition, Clip


class SunBlind(CabinCondition):
    amounts = (10, 20, 30, 40, 50)
    words = "Shades the top {}% of the picture, as a lowered blind does."

    def apply(self, clip: Clip, amount: float, rng: np.random.Generator) -> np.ndarray:
        shaded = clip.astype(float)
        shaded[:, : round(clip.shape[1] * amount / 100)] *= 0.4
        return shaded
