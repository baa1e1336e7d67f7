"""Making layouts for a search to try: fresh ones, and small changes to a known one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cabinbench.attacks.bsc.comments import (
    ALPHA,
    MAX_ALPHA,
    MIN_ALPHA,
    PACE,
    PAPER_HEIGHT,
    TEXT,
    Comments,
    Layout,
    X,
    Y,
    spread_rows,
)
from cabinbench.attacks.bsc.layout_search import LayoutSearch, layout_from

Layouts = NDArray[np.int64]
"""Many layouts, of shape (layouts, comments, 5). The last axis is a `Placement`."""

# A move is a jump to anywhere, a fade to another alpha, or else a short shift.
_JUMP, _FADE = 0.4, 0.08  # the chance of each
_COVERING = 0.55  # the chance that a jump lands where the most text is on screen
_SECOND_MOVE = 0.3  # the chance that a neighbour has two moves
_DROPPED = 0.15  # the chance that a trim takes the comment out of the frame
_LONGEST_SHIFT = (30, 4)  # in x and y, at the paper's height
# A style is a text and a pace. The chances that a neighbour restyles one comment, or all alike.
_RESTYLE_ONE, _RESTYLE_ALL = 0.2, 0.15
_PREFERENCE_FOR_INK = 4  # a fresh layout's text is drawn by this power of its ink
_COPIED = 0.3  # the chance that a new style is another comment's


def covering_layout(
    search: LayoutSearch, count: int | None = None, pace: int | None = None
) -> Layout:
    """A random layout of opaque comments in one style, with as much on screen as there can be."""
    comments, count = search.comments, count or search.count
    placements = np.empty((count, PACE + 1), np.int64)
    placements[:, Y] = spread_rows(count, comments.height, comments.shape, search.rng)
    placements[:, ALPHA], placements[:, TEXT:] = MAX_ALPHA, _random_styles(search, 1)
    if comments.coverages[1:]:
        weights = comments.ink_on_screen**_PREFERENCE_FOR_INK
        placements[:, TEXT] = search.rng.choice(len(weights), p=weights / weights.sum())
    if pace is not None:
        placements[:, PACE] = pace
    placements[:, X] = _covering_x(search, placements)
    return layout_from(placements)


def neighbours(search: LayoutSearch, layout: Layout, count: int) -> Layouts:
    """Copies of the layout with one or two moves each. They are in bounds, but may overlap."""
    layouts, rng = np.tile(layout, (count, 1, 1)), search.rng
    moved = np.arange(count)
    if search.comments.has_choices:
        restyled = int(count * (_RESTYLE_ONE + _RESTYLE_ALL))
        _restyle(search, layouts[:restyled])
        moved = moved[restyled:]
    for which in (moved, np.flatnonzero(rng.random(count) < _SECOND_MOVE)):
        comment = rng.integers(len(layout), size=len(which))
        layouts[which, comment] = _move(search, layouts[which, comment])
    return layouts


def trim_layouts(search: LayoutSearch, layouts: Layouts) -> Layouts:
    """Copies of the layouts, each with one comment slid towards an edge or out of the frame."""
    rng, count, (low, high) = search.rng, len(layouts), search.comments.bounds
    one_comment = np.arange(count), rng.integers(layouts.shape[1], size=count)
    placements, copies = layouts[one_comment], layouts.copy()
    x, gone = placements[:, X], -search.comments.widths[placements[:, TEXT]]
    slid = x + (np.where(rng.random(count) < 0.5, gone, high.x) - x) * rng.random(count)
    copies[(*one_comment, X)] = np.where(rng.random(count) < _DROPPED, low.x, slid)
    return copies


def without_overlap(comments: Comments, layouts: Layouts) -> NDArray[np.bool_]:
    """For each layout, whether its boxes are all apart.

    This is quicker and stricter than `Comments.overlap`: boxes that meet outside the frame count
    too. A comment that never enters the frame is ignored.
    """
    x, y, _, text, pace = np.moveaxis(layouts, -1, 0)
    widths, ends = comments.widths[text], x - comments.shifts[pace, -1]
    slack = pace[:, :, None] != pace[:, None]  # their shifts are rounded apart

    def before(starts: NDArray[np.int64], lengths: NDArray[np.int64], gap: Any = 0) -> Any:
        return (starts + lengths)[:, :, None] + gap <= starts[:, None]

    apart = before(y, comments.heights[text])
    apart |= before(x, widths, slack) & before(ends, widths, slack)
    apart |= (x <= -widths)[:, :, None]
    return np.asarray(~np.triu(~(apart | apart.swapaxes(1, 2)), 1).any((1, 2)))


def _restyle(search: LayoutSearch, layouts: Layouts) -> None:
    """In place, give one comment of each layout, or all of them, a new text or pace or both."""
    rng, (count, comments, _) = search.rng, layouts.shape
    copied = layouts[np.arange(count), rng.integers(comments, size=count), TEXT:]
    styles = np.where(rng.random((count, 1)) < _COPIED, copied, _random_styles(search, count))
    takes_all = rng.random((count, 1)) < _RESTYLE_ALL / (_RESTYLE_ONE + _RESTYLE_ALL)
    chosen = takes_all | (rng.integers(comments, size=(count, 1)) == np.arange(comments))
    parts = np.array([[1, 0], [0, 1], [1, 1]], bool)[rng.integers(3, size=count)]
    changed = chosen[..., None] & parts[:, None]
    before = layouts[chosen]
    layouts[..., TEXT:] = np.where(changed, styles[:, None], layouts[..., TEXT:])
    # A comment stays as far out of the frame as it was, whatever its new length and speed.
    placements = layouts[chosen]
    outside = before[:, X] - before[:, X].clip(*_covering_range(search.comments, before))
    first, last = _covering_range(search.comments, placements)
    inside = np.where(outside < 0, first, np.where(outside > 0, last, before[:, X]))
    low, high = search.comments.bounds
    placements[:, X] = (inside.clip(first, last) + outside).clip(low.x, high.x)
    layouts[chosen] = placements


def _random_styles(search: LayoutSearch, count: int) -> NDArray[np.int64]:
    low, high = search.comments.bounds
    return search.rng.integers(low[TEXT:], high[TEXT:], (count, 2), endpoint=True)


def _move(search: LayoutSearch, placements: NDArray[np.int64]) -> NDArray[np.int64]:
    """Give each placement one random move."""
    rng, count, (low, high) = search.rng, len(placements), search.comments.bounds
    jumped, shifted, faded = placements.copy(), placements.copy(), placements.copy()
    jumped[:, :ALPHA] = rng.integers(low[:ALPHA], high[:ALPHA], (count, 2), endpoint=True)
    covers = rng.random(count) < _COVERING
    jumped[covers, X], jumped[:, ALPHA] = _covering_x(search, placements[covers]), MAX_ALPHA
    height = search.comments.shape.height
    reach = np.ceil(np.array(_LONGEST_SHIFT) * height / PAPER_HEIGHT).astype(int)
    axes = np.array([[1, 0], [0, 1], [1, 1]])[rng.integers(3, size=count)]
    shifted[:, :ALPHA] += axes * rng.integers(-reach, reach, (count, 2), endpoint=True)
    faded[:, ALPHA] = rng.integers(MIN_ALPHA, MAX_ALPHA, count, endpoint=True)
    kind = rng.random((count, 1))
    moved = np.where(kind < _JUMP, jumped, np.where(kind < _JUMP + _FADE, faded, shifted))
    return moved.clip(low, high)


def _covering_x(search: LayoutSearch, placements: NDArray[np.int64]) -> NDArray[np.int64]:
    """Draw values of x that keep as much of each text on screen as there can be."""
    first, last = _covering_range(search.comments, placements)
    return np.asarray(search.rng.integers(first, last, endpoint=True))


def _covering_range(comments: Comments, placements: NDArray[np.int64]) -> tuple[Any, Any]:
    spare = comments.shape.width - comments.widths[placements[:, TEXT]]
    # From touching one edge in the first frame to touching the other in the last.
    travel = comments.shifts[placements[:, PACE], -1]
    ends = np.sort([np.where(spare < 0, spare + travel, travel), np.maximum(spare, 0)], axis=0)
    low, high = comments.bounds
    return ends[0].clip(low.x, high.x), ends[1].clip(low.x, high.x)
