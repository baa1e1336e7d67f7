"""Whether most of a frame is hidden behind something close to the lens.

Such a thing is out of focus, so whatever its colour it shows as a wide area with no detail. It
may be shaded, and the sensor's noise lies over it.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cabinbench.core.protocols import Image

_MOSTLY, _NEARLY_ALL = 2 / 3, 0.8
_CELLS, _SAMPLES = 32, 4  # along a side of the frame, and along a side of a cell
_WIDE = 11  # cells; the gaps between the edges in a scene are narrower
_BLUR = 2  # cells next to an edge that it makes look detailed
_FAINTEST, _PLAIN = 0.7, 2.5  # grey levels: less is never detail, and more always is
_MOST_NOISE = 4  # grey levels in a cell; more is a fine pattern
_BAR, _LEAST_PICTURE = 17, 0.24  # the lightest black bar; upright 9:16 fills 0.32 of 16:9

Grey = NDArray[np.float32]


def is_mostly_covered(frame: Image, noise: float, crop: tuple[float, float]) -> bool:
    """Whether most of the frame is covered, or most of the crop that the model sees.

    `noise` is how far the median pixel is from its neighbours, in grey levels. `crop` is the
    share of the frame's height and of its width that the model sees, in the middle.
    """
    import cv2

    cells = _cells(frame)
    down, across = _between_bars(cells)
    if down * across < 1:
        frame = _middle(frame, down, across)
        cells = _cells(frame)
    detail = cv2.blur(np.abs(cv2.Laplacian(cells, -1, scale=0.25)), (3, 3))
    # A dim scene has less detail, so a cell is judged against the frame's sharpest and brightest.
    usual = max(0.2 * percentile(detail, 0.96), 0.01 * percentile(cells, 0.9))
    averaged = min(frame.shape[0] * frame.shape[1] / _CELLS**2, (_SAMPLES + 1) ** 2)
    from_noise = min(2.5 * noise / math.sqrt(averaged), _MOST_NOISE)
    flat = detail < math.hypot(min(max(usual, _FAINTEST), _PLAIN), from_noise)
    core = cv2.erode(flat.astype(np.uint8), np.ones((_WIDE,) * 2, np.uint8))
    hidden = np.asarray(cv2.dilate(core, np.ones((_WIDE + 2 * _BLUR,) * 2, np.uint8)), np.float32)
    seen = _middle(hidden, crop[0] / down, crop[1] / across)
    # What comes from a side hides the centre too. A person before a plain wall leaves it clear.
    is_centre_hidden = hidden[_CELLS // 2, _CELLS // 2]
    return bool(max(hidden.mean(), seen.mean()) >= (_MOSTLY if is_centre_hidden else _NEARLY_ALL))


def percentile(values: NDArray[np.generic], share: float) -> float:
    """The value below which `share` of them lie. On small arrays, numpy's own is much slower."""
    rank = int(share * values.size)
    return float(np.partition(values, rank, axis=None)[rank])


def _cells(frame: Image) -> Grey:
    """The frame as a small grey grid. Only a few pixels are read, so any size costs the same."""
    import cv2

    samples = cv2.resize(frame, (_CELLS * _SAMPLES,) * 2)
    grey = cv2.cvtColor(samples, cv2.COLOR_RGB2GRAY).astype(np.float32)
    return np.asarray(cv2.resize(grey, (_CELLS,) * 2, interpolation=cv2.INTER_AREA), np.float32)


def _between_bars(cells: Grey) -> tuple[float, float]:
    """The shares of the height and the width that a letterboxed picture fills."""
    lit = cells > min(cells[0, 0], _BAR) + 2
    lines = (np.asarray(lit.any(axis)) for axis in (1, 0))
    bars = (int(np.argmax(line | line[::-1])) for line in lines)
    down, across = (1 - 2 * (bar + 1) / _CELLS if bar else 1 for bar in bars)  # one is part black
    return (down, across) if down * across >= _LEAST_PICTURE else (1, 1)


def _middle(picture: NDArray[Any], down: float, across: float) -> NDArray[Any]:
    """The middle of a picture, with these shares of its height and its width."""
    height, width = picture.shape[:2]
    top, left = int(height * max(0, 1 - down) / 2), int(width * max(0, 1 - across) / 2)
    return picture[top : height - top, left : width - left]
