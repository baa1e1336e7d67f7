"""OpenCV's `INTER_AREA` for a camera's large frames: the same bytes in a third of the time.

OpenCV averages across each row first, one value at a time, and that costs more than decoding the
frame. Here rows are summed first, as vectors of integers, which leaves it a few rows to average.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cabinbench.core.protocols import Image

_FEWEST_PIXELS, _LEAST_SHRINKING = 200_000, 3  # below these, there is little to gain
_LONGEST_SIDE = 999  # beyond it, OpenCV ignores a pixel that is only just inside a cell
_FLOAT_ERROR = 1e-3  # grey levels; about twice what OpenCV's float32 sums can be off by at 4K


class _Cells(NamedTuple):
    """The rows or columns that each new one averages, shaped (new, most in a cell)."""

    lines: NDArray[np.intp]
    parts: NDArray[np.unsignedinteger[Any]]
    """How much of each lies in the cell, in units that make these whole numbers."""
    whole: int
    """The sum of a cell's parts."""
    weights: NDArray[np.float32]


def is_worthwhile(picture: Image, size: tuple[int, int]) -> bool:
    (height, width), (new_width, new_height) = picture.shape[:2], size
    is_whole_ratio = height % new_height == width % new_width == 0  # OpenCV rounds those otherwise
    return (
        picture.ndim == 3
        and height * width >= _FEWEST_PIXELS
        and height >= _LEAST_SHRINKING * new_height
        and width >= new_width
        and max(size) <= _LONGEST_SIDE
        and not is_whole_ratio
    )


def shrink_by_area(picture: Image, size: tuple[int, int]) -> Image:
    """Scale to `size`, a width and a height, for which `is_worthwhile`."""
    import cv2

    height, width, channels = picture.shape
    rows, columns = _cells(height, size[1]), _cells(width, size[0])
    # The cells' pattern repeats down the picture, so one call sums a cell of each repeat.
    repeats = picture.reshape(math.gcd(height, size[1]), rows.whole, -1)
    sums = np.empty((len(repeats), size[1] // len(repeats), width * channels), np.float32)
    for cell in range(sums.shape[1]):
        inside = repeats[:, rows.lines[cell, 0] : rows.lines[cell, -1] + 1]
        sums[:, cell] = np.einsum("k,rkx->rx", rows.parts[cell, : inside.shape[1]], inside)
    means = cv2.resize(sums.reshape(-1, width, channels), size, interpolation=cv2.INTER_AREA)
    means = means.reshape(size[1], size[0], channels) * np.float32(1 / rows.whole)
    rounded = np.rint(means)
    # Which way a value near a half goes depends on the order of OpenCV's sums, so that is followed.
    halves = np.flatnonzero(np.abs(means - rounded) > 0.5 - _FLOAT_ERROR)
    y, x, channel = np.unravel_index(halves, means.shape)
    cells = picture[rows.lines[y, :, None], columns.lines[x, None], channel[:, None, None]]
    across = np.cumsum(cells * columns.weights[x, None], axis=-1)[..., -1]
    rounded[y, x, channel] = np.rint(np.cumsum(across * rows.weights[y], axis=-1)[..., -1])
    return np.asarray(rounded, np.uint8)


@lru_cache(maxsize=32)
def _cells(old: int, new: int) -> _Cells:
    common = math.gcd(old, new)
    cell, line = old // common, new // common
    starts = np.arange(new)[:, None] * cell
    lines = starts // line + np.arange(np.max((starts + cell - 1) // line - starts // line) + 1)
    parts = (np.minimum(starts + cell, (lines + 1) * line) - np.maximum(starts, lines * line)).clip(
        0
    )
    weights = (parts / cell).astype(np.float32)
    kind = np.uint16 if 255 * cell < 1 << 16 else np.uint32
    return _Cells(np.minimum(lines, old - 1), parts.astype(kind), cell, weights)
