"""What every search works with: one renderer, and one count of queries."""

from typing import Any

from numpy.typing import NDArray

from cabinbench.attacks.base import Sample
from cabinbench.attacks.bsc.canvas import Canvas, CommentedClip
from cabinbench.attacks.bsc.comments import TEXT, Comments, Layout, Placement, spread_rows
from cabinbench.attacks.querying import QuerySearch
from cabinbench.core.protocols import Logits

_TRIES = 100


class LayoutSearch(QuerySearch[Layout]):
    def __init__(self, sample: Sample, comments: Comments, count: int, *, margin: float) -> None:
        super().__init__(sample, margin)
        self.clip, self.rng, self.comments, self.count = sample.clip, sample.rng, comments, count
        self._canvas = Canvas(comments, sample.clip)
        self.margins: dict[Layout, float] = {}
        """Of each layout that was queried and has no overlap."""
        self.starts: list[Layout] = []
        """Layouts for the local search to try before its own."""

    def logits_of(self, layout: Layout) -> Logits:
        """One query. A layout that overlaps or has too many comments is never a success."""
        commented = CommentedClip(self._canvas, layout)
        if len(layout) > self.count or self.comments.overlap(layout):
            return self.queries.query(commented)
        logits, self.margins[layout] = self.ask(layout, commented)
        return logits

    def margin_of(self, layout: Layout) -> float:
        logits = self.logits_of(layout)
        return self.margins.get(layout) or self.criterion.margin(logits)

    def random_layout(self) -> Layout:
        """Uniform among those with no overlap. If they are too rare to hit, each gets a band."""
        low, high = (bound[:TEXT] for bound in self.comments.bounds)
        for _ in range(_TRIES):
            draws = self.rng.integers(low, high, (self.count, TEXT), endpoint=True)
            layout = layout_from(draws)
            if not self.comments.overlap(layout):
                return layout
        draws[:, 1] = spread_rows(self.count, self.comments.height, self.comments.shape, self.rng)
        return layout_from(draws)


def layout_from(numbers: NDArray[Any]) -> Layout:
    """A row for each comment. It may leave out the text and the pace."""
    return tuple(Placement(*row) for row in numbers.astype(int).tolist())
