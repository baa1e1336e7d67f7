"""A defence as a plain function: --defence rounding.py:fewer_levels:bits=4"""

import numpy as np


def fewer_levels(clip: np.ndarray, bits: int = 5) -> np.ndarray:
    """Keeps only the top bits of each pixel, which wipes out some small changes."""
    step = 256 >> bits
    return clip // step * step + step // 2
