"""Local search around the best layout so far, with its moves ranked by a fitted model."""

from cabinbench.attacks.bsc.comments import Layout
from cabinbench.attacks.bsc.layout_search import LayoutSearch, layout_from
from cabinbench.attacks.bsc.moves import allowed, covering_layout, neighbours
from cabinbench.attacks.bsc.surrogate import Surrogate

_STARTS = 4
_CANDIDATES = 300
_BOLDNESS = (8, 3, 6, 2, 5, 1, 4, 0)  # for the queries between one fit and the next
_CAREFUL_UNTIL, _CAREFUL_BOLDNESS = 40, (6, 2)  # early answers teach it most
_PATIENCE = 250


def local_search(search: LayoutSearch) -> None:
    """Starts afresh after `_PATIENCE` queries without gain."""
    while not search.done:
        surrogate, margins = Surrogate(search.comments, search.count), search.margins
        pending, idle, learnt = [covering_layout(search) for _ in range(_STARTS)], 0, 0
        best = pending[0]
        while idle < _PATIENCE:
            for layout in pending:
                margin, idle = search.margin_of(layout), idle + 1
                if search.done:
                    return
                if margin < margins[best]:
                    best, idle = layout, 0
            surrogate.learn(pending, [margins[layout] for layout in pending])
            learnt += len(pending)
            boldness = _CAREFUL_BOLDNESS if learnt < _CAREFUL_UNTIL else _BOLDNESS
            pending = _most_promising(search, surrogate, best, boldness) or [
                covering_layout(search)
            ]


def blind_search(search: LayoutSearch) -> None:
    """With only labels there is no slope to follow, so it draws, mostly where comments work."""
    while not search.done:
        search.margin_of(
            covering_layout(search) if search.oracle.spent % 4 < 3 else search.random_layout()
        )


def _most_promising(
    search: LayoutSearch, surrogate: Surrogate, best: Layout, boldness: tuple[int, ...]
) -> list[Layout]:
    candidates = neighbours(search, best, _CANDIDATES)
    candidates = candidates[allowed(search.comments, candidates)]
    if not len(candidates):
        return []
    chosen = surrogate.choose(candidates, boldness)
    layouts = dict.fromkeys(layout_from(candidates[index]) for index in chosen)
    return [layout for layout in layouts if layout not in search.margins]
