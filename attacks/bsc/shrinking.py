"""Making a successful layout cover fewer pixels, more faintly, while it still succeeds."""

from itertools import islice

import numpy as np
from scipy.special import log_ndtr

from cabinbench.attacks.bsc.comments import MIN_ALPHA, Layout
from cabinbench.attacks.bsc.layout_search import LayoutSearch, layout_from
from cabinbench.attacks.bsc.moves import neighbours, trim_layouts, without_overlap
from cabinbench.attacks.bsc.surrogate import Surrogate

_FOR_FADING = 0.08  # the share of the queries that is kept for lowering alpha
_CANDIDATES, _QUERIES_PER_FIT = 200, 2
_POWER_OF_SAVING = 2  # above 1, since a bold cut that fails still teaches the surrogate


def shrink_layout(search: LayoutSearch, layout: Layout, queries: int) -> Layout:
    """Spend up to `queries` more: most on covering fewer pixels, and the last few on fading."""
    budget, ink = search.queries, search.comments.count_glyph_pixels
    stop_at = budget.spent + min(queries, budget.remaining)
    fade_from = stop_at - int(_FOR_FADING * queries)
    while budget.spent < fade_from and (smaller := _smaller_layouts(search, layout)):
        for candidate in smaller[: fade_from - budget.spent]:
            if _succeeds(search, candidate):
                layout = min(layout, candidate, key=lambda own: (ink(own), search.margins[own]))
    layout = tuple(placement for placement in layout if ink([placement]))
    return _fade(search, layout, stop_at)


def _smaller_layouts(search: LayoutSearch, layout: Layout) -> list[Layout]:
    """The layouts to try next, ranked by the pixels saved and the chance of success."""
    comments = search.comments
    near = neighbours(search, layout, _CANDIDATES)
    copies = np.tile(layout, (_CANDIDATES, 1, 1))
    candidates = np.concatenate([near, trim_layouts(search, near), trim_layouts(search, copies)])
    saved = comments.count_glyph_pixels(layout) - comments.count_glyph_pixels(candidates)
    possible = (saved >= 0) & without_overlap(comments, candidates)
    if not possible.any():
        return []
    candidates, saved = candidates[possible], saved[possible]
    surrogate = Surrogate(comments, search.count)
    surrogate.add_answers(list(search.margins), list(search.margins.values()))
    mean, deviation = surrogate.predict(candidates)
    log_chance = log_ndtr((-search.wanted_margin - mean) / deviation)
    worth = log_chance + _POWER_OF_SAVING * np.log1p(saved)
    ranked = (layout_from(candidates[index]) for index in np.argsort(-worth))
    untried = (candidate for candidate in ranked if candidate not in search.margins)
    return list(dict.fromkeys(islice(untried, _QUERIES_PER_FIT)))


def _fade(search: LayoutSearch, layout: Layout, stop_at: int) -> Layout:
    """Bisect for the lowest alpha that still succeeds, taking the comments in turn."""
    too_faint = [MIN_ALPHA - 1] * len(layout)
    for turn in range(stop_at - search.queries.spent if layout else 0):
        index = turn % len(layout)
        alpha = (too_faint[index] + layout[index].alpha + 1) // 2
        fainter = (*layout[:index], layout[index]._replace(alpha=alpha), *layout[index + 1 :])
        if fainter != layout and _succeeds(search, fainter):
            layout = fainter
        elif fainter != layout:
            too_faint[index] = alpha
    return layout


def _succeeds(search: LayoutSearch, layout: Layout) -> bool:
    return search.is_success(search.logits_of(layout))
