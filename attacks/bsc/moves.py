"""Layouts worth trying: from nothing, and near another."""

import numpy as np
from numpy.typing import NDArray

from cabinbench.attacks.bsc.comments import (
    MAX_ALPHA,
    MIN_ALPHA,
    PAPER_HEIGHT,
    Comments,
    Layout,
    spread_rows,
)
from cabinbench.attacks.bsc.layout_search import LayoutSearch, layout_from

Layouts = NDArray[np.int64]
"""(layouts, comments, 3): x, y and alpha."""

_JUMP, _FADE = 0.4, 0.08  # shares of the moves; the rest are shifts
_COVERING = 0.55  # of the jumps
_SECOND_MOVE = 0.3
_DROPPED = 0.15  # of the trims
_REACH = (30, 4)  # across and down, at the paper's height


def covering_layout(search: LayoutSearch) -> Layout:
    """Opaque, with as much text on screen as there can be."""
    comments, count = search.comments, search.count
    rows = spread_rows(count, comments.height, comments.shape, search.rng)
    return layout_from(np.column_stack([_covering_x(search, count), rows, [MAX_ALPHA] * count]))


def neighbours(search: LayoutSearch, layout: Layout, count: int) -> Layouts:
    """Each has one comment moved, or two. They are in range, but may overlap."""
    layouts = np.tile(layout, (count, 1, 1))
    for which in (np.arange(count), np.flatnonzero(search.rng.random(count) < _SECOND_MOVE)):
        comment = search.rng.integers(len(layout), size=len(which))
        layouts[which, comment] = _moved(search, layouts[which, comment])
    return layouts


def trimmed(search: LayoutSearch, layouts: Layouts) -> Layouts:
    """Each has one comment slid towards an edge, or put right out of the frame."""
    rng, count, (low, high) = search.rng, len(layouts), search.comments.bounds
    where, layouts = (
        (np.arange(count), rng.integers(layouts.shape[1], size=count), 0),
        layouts.copy(),
    )
    slid = layouts[where] + (rng.choice([low.x, high.x], count) - layouts[where]) * rng.random(
        count
    )
    layouts[where] = np.where(rng.random(count) < _DROPPED, low.x, slid)
    return layouts


def allowed(comments: Comments, layouts: Layouts) -> NDArray[np.bool_]:
    """Those whose boxes don't meet, even out of the frame, unless one never enters it."""
    gaps = np.abs(layouts[:, :, None, :2] - layouts[:, None, :, :2])
    meeting = (gaps[..., 0] < comments.width) & (gaps[..., 1] < comments.height)
    shown = layouts[..., 0] > -comments.width
    return np.asarray(~np.triu(meeting & shown[:, None] & shown[:, :, None], 1).any((1, 2)))


def _moved(search: LayoutSearch, placements: NDArray[np.int64]) -> NDArray[np.int64]:
    rng, count, (low, high) = search.rng, len(placements), search.comments.bounds
    jumped = rng.integers(low, high, (count, 3), endpoint=True)
    jumped[:, 0] = np.where(rng.random(count) < _COVERING, _covering_x(search, count), jumped[:, 0])
    jumped[:, 2] = MAX_ALPHA
    reach = np.ceil(np.array(_REACH) * search.comments.shape.height / PAPER_HEIGHT).astype(int)
    axes = np.array([[1, 0], [0, 1], [1, 1]])[rng.integers(3, size=count)]
    shifted, faded = placements.copy(), placements.copy()
    shifted[:, :2] += axes * rng.integers(-reach, reach, (count, 2), endpoint=True)
    faded[:, 2] = rng.integers(MIN_ALPHA, MAX_ALPHA, count, endpoint=True)
    kind = rng.random((count, 1))
    return np.where(kind < _JUMP, jumped, np.where(kind < _JUMP + _FADE, faded, shifted)).clip(
        low, high
    )


def _covering_x(search: LayoutSearch, count: int) -> NDArray[np.int64]:
    comments, (low, high) = search.comments, search.comments.bounds
    first, last = sorted((0, comments.shape.width - comments.width))
    drawn = search.rng.integers(first, last + comments.shifts[-1], count, endpoint=True)
    return drawn.clip(low.x, high.x)
