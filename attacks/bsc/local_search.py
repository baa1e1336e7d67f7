"""Local search around the best layout so far, with its moves ranked by a fitted model."""

from cabinbench.attacks.bsc.comments import Layout
from cabinbench.attacks.bsc.layout_search import LayoutSearch, layout_from
from cabinbench.attacks.bsc.moves import covering_layout, neighbours, without_overlap
from cabinbench.attacks.bsc.surrogate import Surrogate

_CANDIDATES = 300
# One query is chosen for each of these weights on uncertainty, and then the model is refitted.
_EXPLORATION = (8, 3, 6, 2, 5, 1, 4, 0)
# The first answers teach the model most, so it is refitted more often until it has this many.
_EARLY_QUERIES, _EARLY_EXPLORATION = 40, (6, 2)
_PATIENCE = 250


def local_search(search: LayoutSearch) -> None:
    """Query the neighbours of the best layout that the surrogate expects most of.

    It starts afresh after `_PATIENCE` queries that don't lower the margin.
    """
    while not search.done:
        surrogate, margins = Surrogate(search.comments, search.count), search.margins
        slowest, fastest = search.comments.paces
        paces = (fastest, slowest, (slowest + fastest) // 2, 1)
        pending, since_gain, answered = [covering_layout(search, pace=pace) for pace in paces], 0, 0
        pending = [start for start in search.starts if start not in margins] + pending
        best = pending[0]
        while since_gain < _PATIENCE:
            for layout in pending:
                margin, since_gain = search.margin_of(layout), since_gain + 1
                if search.done:
                    return
                if margin < margins[best]:
                    best, since_gain = layout, 0
            surrogate.add_answers(pending, [margins[layout] for layout in pending])
            answered += len(pending)
            exploration = _EARLY_EXPLORATION if answered < _EARLY_QUERIES else _EXPLORATION
            promising = _most_promising(search, surrogate, best, exploration)
            pending = promising or [covering_layout(search)]


def _most_promising(
    search: LayoutSearch, surrogate: Surrogate, best: Layout, exploration: tuple[int, ...]
) -> list[Layout]:
    """The neighbours of `best` to query next. None of them has been queried before."""
    candidates = neighbours(search, best, _CANDIDATES)
    candidates = candidates[without_overlap(search.comments, candidates)]
    if not len(candidates):
        return []
    chosen = surrogate.choose(candidates, exploration)
    layouts = dict.fromkeys(layout_from(candidates[index]) for index in chosen)
    return [layout for layout in layouts if layout not in search.margins]
