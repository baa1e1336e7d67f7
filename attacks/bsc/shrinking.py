"""After a success: fewer pixels, and fainter ones, that still fool the engine."""

from itertools import islice

import numpy as np
from scipy.special import log_ndtr

from cabinbench.attacks.bsc.comments import MIN_ALPHA, Layout
from cabinbench.attacks.bsc.layout_search import LayoutSearch, layout_from
from cabinbench.attacks.bsc.moves import allowed, neighbours, trimmed
from cabinbench.attacks.bsc.surrogate import Surrogate

_FOR_FADING = 0.08  # of the queries
_CANDIDATES, _AT_ONCE = 200, 2


def shrunk(search: LayoutSearch, layout: Layout, queries: int) -> Layout:
    oracle, ink = search.oracle, search.comments.ink
    last = oracle.spent + min(queries, oracle.remaining)
    last_cut = last - int(_FOR_FADING * queries)
    while oracle.spent < last_cut and (smaller := _best_bets(search, layout)):
        for candidate in smaller[: last_cut - oracle.spent]:
            if _works(search, candidate):
                layout = min(layout, candidate, key=lambda one: (ink(one), search.margins[one]))
    layout = tuple(placement for placement in layout if ink([placement]))
    return _faded(search, layout, last)


def _best_bets(search: LayoutSearch, layout: Layout) -> list[Layout]:
    """By the pixels that each would save, times the chance that it works."""
    comments = search.comments
    near = neighbours(search, layout, _CANDIDATES)
    candidates = np.concatenate(
        [near, trimmed(search, near), trimmed(search, np.tile(layout, (_CANDIDATES, 1, 1)))]
    )
    saved = comments.ink(layout) - comments.ink(candidates)
    possible = (saved >= 0) & allowed(comments, candidates)
    if not possible.any():
        return []
    candidates, saved = candidates[possible], saved[possible]
    surrogate = Surrogate(comments, search.count)
    surrogate.learn(list(search.margins), list(search.margins.values()))
    guess, doubt = surrogate.predict(candidates)
    worth = log_ndtr((-search.wanted - guess) / doubt) + np.log1p(saved)
    ranked = (layout_from(candidates[index]) for index in np.argsort(-worth))
    return list(
        dict.fromkeys(islice((one for one in ranked if one not in search.margins), _AT_ONCE))
    )


def _faded(search: LayoutSearch, layout: Layout, last: int) -> Layout:
    """Each comment in turn tries halfway to the highest alpha that is known to fail."""
    too_faint = [MIN_ALPHA - 1] * len(layout)
    for turn in range(last - search.oracle.spent if layout else 0):
        index = turn % len(layout)
        alpha = (too_faint[index] + layout[index].alpha + 1) // 2
        fainter = (*layout[:index], layout[index]._replace(alpha=alpha), *layout[index + 1 :])
        if fainter != layout and _works(search, fainter):
            layout = fainter
        elif fainter != layout:
            too_faint[index] = alpha
    return layout


def _works(search: LayoutSearch, layout: Layout) -> bool:
    return search.is_success(search.logits_of(layout))
