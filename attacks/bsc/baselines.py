"""The searches that the paper compares its agent with."""

from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from cabinbench.attacks.bsc.comments import TEXT, Layout
from cabinbench.attacks.bsc.layout_search import LayoutSearch, layout_from

_LONGEST_HOP = 0.25  # as a share of each variable's range
_HOP_TRIES = 100
_CALLS_PER_VARIABLE = 8
_OVERLAP_PENALTY = 1e6


class _SearchOver(Exception):
    """Raised to leave scipy's loop, which can't otherwise be stopped between two queries."""


def random_search(search: LayoutSearch) -> None:
    """Try layouts drawn uniformly from those with no overlap."""
    while not search.done:
        search.margin_of(search.random_layout())


def basin_hopping(search: LayoutSearch) -> None:
    """scipy's basin hopping, with a short descent by Powell's method after each hop.

    A point is a layout with each variable scaled to 0-1. A layout that overlaps costs no query.
    """
    from scipy.optimize import basinhopping

    low, high = (np.tile(bound[:TEXT], search.count) for bound in search.comments.bounds)

    def layout_at(point: NDArray[np.float64]) -> Layout:
        return layout_from(np.rint(low + point.clip(0, 1) * (high - low)).reshape(-1, TEXT))

    def random_point() -> NDArray[np.float64]:
        numbers = np.array(search.random_layout())[:, :TEXT].ravel()
        return np.asarray((numbers - low) / np.maximum(1, high - low))

    def margin(point: NDArray[np.float64]) -> float:
        layout = layout_at(point)
        if search.done:
            raise _SearchOver
        if search.comments.overlap(layout):
            return _OVERLAP_PENALTY
        return search.margins[layout] if layout in search.margins else search.margin_of(layout)

    def hop(point: NDArray[np.float64]) -> NDArray[np.float64]:
        for _ in range(_HOP_TRIES):
            landed = np.clip(
                point + search.rng.uniform(-_LONGEST_HOP, _LONGEST_HOP, len(point)), 0, 1
            )
            if not search.comments.overlap(layout_at(landed)):
                return landed
        return random_point()

    powell = {
        "method": "Powell",
        "bounds": [(0, 1)] * len(low),
        "options": {"xtol": 0.03, "maxfev": _CALLS_PER_VARIABLE * len(low)},
    }
    hops = search.queries.remaining
    with suppress(_SearchOver):
        basinhopping(
            margin, random_point(), hops, minimizer_kwargs=powell, take_step=hop, seed=search.rng
        )
