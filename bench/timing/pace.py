"""The machine's own pace, which on a shared one can change by half for minutes at a time."""

import time
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

_SIDE, _PRODUCTS = 384, 60
_SAME_PACE = 0.09  # as a logarithm of the ratio


def time_fixed_work() -> float:
    """The median milliseconds of one matrix product on all cores, which no model affects."""
    square, product = np.ones((2, _SIDE, _SIDE), np.float32)
    ends = [time.perf_counter()]
    for _ in range(_PRODUCTS):
        np.matmul(square, square, out=product)
        ends.append(time.perf_counter())
    return 1000 * float(np.median(np.diff(ends)))


def usual_pace(paces: Sequence[float]) -> float:
    """The middle of the largest cluster. The median could fall between two."""
    ordered = np.sort(np.log(paces))
    ends = np.searchsorted(ordered, ordered + _SAME_PACE, side="right")
    first = int(np.argmax(ends - np.arange(len(ordered))))
    return float(np.exp(np.median(ordered[first : ends[first]])))


def kept_pace(paces: Sequence[float], usual: float) -> list[bool]:
    """For each span between two of the paces, whether both were the usual one."""
    is_usual = abs(np.log(np.divide(paces, usual))) <= _SAME_PACE
    return [bool(before and after) for before, after in pairwise(is_usual)]
