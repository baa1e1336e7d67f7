"""The machine's own pace, which on a shared one can change by half for minutes at a time."""

import time
from collections.abc import Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

Times = NDArray[np.float64]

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


def at_usual_pace(blocks: Sequence[Times], paces: Sequence[float], usual: float) -> list[Times]:
    """The blocks of times between two paces near the usual one, scaled to that pace.

    A small drift is the processor's clock, which slows all work alike. A large one is other work
    on the machine, which doesn't.
    """
    ratios = np.divide(paces, usual)
    is_near = abs(np.log(ratios)) <= _SAME_PACE
    kept = list(compress(blocks, is_near[:-1] & is_near[1:]))
    return [times / np.median(ratios[is_near]) for times in kept]
