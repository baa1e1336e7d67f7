"""The search for an attacker who is told only the verdict.

A layout that fails says nothing about how near it came. But a screen crowded with comments often
fools the engine, and then each answer shows whether the others can make up for one that is faded.
Crowded layouts cost queries like any other, and never count as a success.
"""

import numpy as np

from cabinbench.attacks.bsc.comments import ALPHA, MAX_ALPHA, Layout
from cabinbench.attacks.bsc.layout_search import LayoutSearch, layout_from
from cabinbench.attacks.bsc.moves import covering_layout, neighbours, without_overlap

_CROWD = 3  # times the comments that are allowed
_DRAWS_FIRST = 24
_DROP, _MOVE = 0.3, 0.8  # the chances of dropping a comment outright, and of moving the others
_MEAN_FADE = 40
_CANDIDATES, _PATIENCE = 16, 100


def label_search(search: LayoutSearch) -> None:
    """Try allowed and crowded layouts in turn, and thin each crowd that fools the engine."""
    comments = search.comments
    most = min(_CROWD * search.count, comments.shape.height // comments.height)
    while not search.done:
        search.logits_of(covering_layout(search))
        if most > search.count and search.queries.spent >= _DRAWS_FIRST and not search.done:
            crowded = covering_layout(search, most)
            if search.is_success(search.logits_of(crowded)):
                _thin(search, crowded)


def _thin(search: LayoutSearch, layout: Layout) -> None:
    """Fade the comments out one at a time, keeping each change that still fools the engine."""
    failures = 0
    while failures < _PATIENCE and not search.done:
        thinner = _fade_one(search, layout)
        if search.is_success(search.logits_of(thinner)):
            layout, failures = thinner, 0
        else:
            failures += 1


def _fade_one(search: LayoutSearch, layout: Layout) -> Layout:
    """Only one comment is ever less than opaque, so a layout of the allowed size is in bounds."""
    rng, placements = search.rng, np.array(layout)
    alphas = placements[:, ALPHA].copy()
    if rng.random() < _MOVE:
        moved = neighbours(search, layout, _CANDIDATES)
        if len(apart := moved[without_overlap(search.comments, moved)]):
            placements = rng.choice(apart)
    fading = alphas.argmin() if alphas.min() < MAX_ALPHA else rng.integers(len(layout))
    alphas[fading] -= MAX_ALPHA if rng.random() < _DROP else 1 + int(rng.exponential(_MEAN_FADE))
    placements[:, ALPHA] = alphas
    return layout_from(placements[alphas > 0])
