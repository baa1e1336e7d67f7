"""The search for an attacker who is told only the verdict.

A layout that fails says nothing about how near it came. But a screen crowded with comments often
fools the engine. With that crowd drawn faintly behind it, a layout is better the fainter the crowd
can be. Crowded screens cost queries like any other, and never count as a success.
"""

from cabinbench.attacks.bsc.comments import MAX_ALPHA, Layout
from cabinbench.attacks.bsc.layout_search import LayoutSearch, layout_from
from cabinbench.attacks.bsc.moves import covering_layout, neighbours, without_overlap

_DRAWS_FIRST = 24
_FRESH = 0.15  # the chance of trying a fresh layout, and not a neighbour of the best
_LEAST_GAIN = 3  # in the crowd's alpha
_CANDIDATES, _PATIENCE = 8, 150


def label_search(search: LayoutSearch) -> None:
    """Draw layouts and crowds in turn, until a crowd fools the engine and can be faded out."""
    rows = search.comments.shape.height // search.comments.height
    while not search.done:
        search.logits_of(covering_layout(search))
        if rows > search.count and search.queries.spent >= _DRAWS_FIRST and not search.done:
            crowd = covering_layout(search, rows)
            if search.is_success(search.logits_of(crowd)):
                _fade_out(search, crowd)


def _fade_out(search: LayoutSearch, crowd: Layout) -> None:
    """Climb to layouts that fool the engine with a fainter crowd, until one needs none."""

    def fools(layout: Layout, alpha: int) -> bool:
        behind = tuple(comment._replace(alpha=alpha) for comment in crowd if alpha > 0)
        return not search.done and search.is_success(search.logits_of(behind + layout))

    def least_alpha(layout: Layout, enough: int) -> int:
        step = 2 * _LEAST_GAIN
        while fools(layout, enough - step):
            enough, step = enough - step, 2 * step
        while (step := step // 2) >= _LEAST_GAIN:
            enough -= step * fools(layout, enough - step)
        return enough

    chosen = search.rng.choice(len(crowd), search.count, replace=False)
    best = tuple(crowd[index] for index in chosen)
    alpha, failures = least_alpha(best, MAX_ALPHA), 0
    while failures < _PATIENCE and not search.done:
        rival, failures = _rival_of(search, best), failures + 1
        if fools(rival, alpha - _LEAST_GAIN):
            best, alpha, failures = rival, least_alpha(rival, alpha - _LEAST_GAIN), 0


def _rival_of(search: LayoutSearch, layout: Layout) -> Layout:
    near = neighbours(search, layout, _CANDIDATES)
    near = near[without_overlap(search.comments, near)]
    if not len(near) or search.rng.random() < _FRESH:
        return covering_layout(search)
    return layout_from(search.rng.choice(near))
