"""Making layouts for a search to try: fresh ones, and small changes to a known one."""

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
"""Many layouts, of shape (layouts, comments, 3). The last axis is x, y and alpha."""

# A move is a jump to anywhere, a fade to another alpha, or else a short shift.
_JUMP, _FADE = 0.4, 0.08  # the chance of each
_COVERING = 0.55  # the chance that a jump lands where the most text is on screen
_SECOND_MOVE = 0.3  # the chance that a neighbour has two moves
_DROPPED = 0.15  # the chance that a trim takes the comment out of the frame
_LONGEST_SHIFT = (30, 4)  # in x and y, at the paper's height


def covering_layout(search: LayoutSearch) -> Layout:
    """A random layout of opaque comments, with as much text on screen as there can be."""
    comments, count = search.comments, search.count
    rows = spread_rows(count, comments.height, comments.shape, search.rng)
    return layout_from(np.column_stack([_covering_x(search, count), rows, [MAX_ALPHA] * count]))


def neighbours(search: LayoutSearch, layout: Layout, count: int) -> Layouts:
    """Copies of the layout with one or two moves each. They are in bounds, but may overlap."""
    layouts = np.tile(layout, (count, 1, 1))
    for which in (np.arange(count), np.flatnonzero(search.rng.random(count) < _SECOND_MOVE)):
        comment = search.rng.integers(len(layout), size=len(which))
        layouts[which, comment] = _move(search, layouts[which, comment])
    return layouts


def trim_layouts(search: LayoutSearch, layouts: Layouts) -> Layouts:
    """Copies of the layouts, each with one comment slid towards an edge or out of the frame."""
    rng, count, (low, high) = search.rng, len(layouts), search.comments.bounds
    x_of_one_comment = np.arange(count), rng.integers(layouts.shape[1], size=count), 0
    x, edge = layouts[x_of_one_comment], rng.choice([low.x, high.x], count)
    slid = x + (edge - x) * rng.random(count)
    copies = layouts.copy()
    copies[x_of_one_comment] = np.where(rng.random(count) < _DROPPED, low.x, slid)
    return copies


def without_overlap(comments: Comments, layouts: Layouts) -> NDArray[np.bool_]:
    """For each layout, whether its boxes are all apart.

    This is quicker and stricter than `Comments.overlap`: boxes that meet outside the frame count
    too. A comment that never enters the frame is ignored.
    """
    gaps = np.abs(layouts[:, :, None, :2] - layouts[:, None, :, :2])
    meeting = (gaps[..., 0] < comments.width) & (gaps[..., 1] < comments.height)
    shown = layouts[..., 0] > -comments.width
    return np.asarray(~np.triu(meeting & shown[:, None] & shown[:, :, None], 1).any((1, 2)))


def _move(search: LayoutSearch, placements: NDArray[np.int64]) -> NDArray[np.int64]:
    """Give each placement one random move."""
    rng, count, (low, high) = search.rng, len(placements), search.comments.bounds
    jumped = rng.integers(low, high, (count, 3), endpoint=True)
    jumped[:, 0] = np.where(rng.random(count) < _COVERING, _covering_x(search, count), jumped[:, 0])
    jumped[:, 2] = MAX_ALPHA
    height = search.comments.shape.height
    reach = np.ceil(np.array(_LONGEST_SHIFT) * height / PAPER_HEIGHT).astype(int)
    axes = np.array([[1, 0], [0, 1], [1, 1]])[rng.integers(3, size=count)]
    shifted, faded = placements.copy(), placements.copy()
    shifted[:, :2] += axes * rng.integers(-reach, reach, (count, 2), endpoint=True)
    faded[:, 2] = rng.integers(MIN_ALPHA, MAX_ALPHA, count, endpoint=True)
    kind = rng.random((count, 1))
    moved = np.where(kind < _JUMP, jumped, np.where(kind < _JUMP + _FADE, faded, shifted))
    return moved.clip(low, high)


def _covering_x(search: LayoutSearch, count: int) -> NDArray[np.int64]:
    """Draw values of x that keep as much of the text on screen as there can be."""
    comments, (low, high) = search.comments, search.comments.bounds
    first, last = sorted((0, comments.shape.width - comments.width))
    drawn = search.rng.integers(first, last + comments.shifts[-1], count, endpoint=True)
    return drawn.clip(low.x, high.x)
