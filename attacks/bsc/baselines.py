"""The searches that the paper compares its agent with."""

from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from cabinbench.attacks.bsc.arena import Arena, layout_from
from cabinbench.attacks.bsc.comments import Layout

_HOP = 0.25  # of each range
_HOP_TRIES = 100
_CALLS_PER_VARIABLE = 8
_FORBIDDEN = 1e6


class _Done(Exception):
    """Gets out of scipy."""


def random_search(arena: Arena) -> None:
    while not arena.done:
        arena.margin_of(arena.random_layout())


def basin_hopping(arena: Arena) -> None:
    """scipy's, with a short descent by Powell's method after each hop. Overlaps cost no query."""
    from scipy.optimize import basinhopping

    low, high = (np.tile(bound, arena.count) for bound in arena.comments.bounds)

    def layout_at(point: NDArray[np.float64]) -> Layout:
        return layout_from(np.rint(low + point.clip(0, 1) * (high - low)))

    def anywhere() -> NDArray[np.float64]:
        return np.asarray((np.ravel(arena.random_layout()) - low) / np.maximum(1, high - low))

    def margin(point: NDArray[np.float64]) -> float:
        layout = layout_at(point)
        if arena.done:
            raise _Done
        if arena.comments.overlap(layout):
            return _FORBIDDEN
        return arena.margins[layout] if layout in arena.margins else arena.margin_of(layout)

    def hop(point: NDArray[np.float64]) -> NDArray[np.float64]:
        for _ in range(_HOP_TRIES):
            landed = np.clip(point + arena.rng.uniform(-_HOP, _HOP, len(point)), 0, 1)
            if not arena.comments.overlap(layout_at(landed)):
                return landed
        return anywhere()

    descent = {
        "method": "Powell",
        "bounds": [(0, 1)] * len(low),
        "options": {"xtol": 0.03, "maxfev": _CALLS_PER_VARIABLE * len(low)},
    }
    hops = arena.oracle.remaining
    with suppress(_Done):
        basinhopping(
            margin, anywhere(), hops, minimizer_kwargs=descent, take_step=hop, seed=arena.rng
        )
