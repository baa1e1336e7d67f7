"""An attack as a plain function: --attack fog.py:fog:density=0.5"""

import numpy as np


def fog(clip: np.ndarray, rng: np.random.Generator, density: float = 0.3) -> np.ndarray:
    """Mists the lens over, a little more in some frames than in others."""
    thickness = density * rng.uniform(0.8, 1, (len(clip), 1, 1, 1))
    return np.rint(clip + thickness * (230 - clip.astype(float))).astype(np.uint8)
