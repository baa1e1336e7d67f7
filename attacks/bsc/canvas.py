"""One clip on which a search tries many layouts."""

from functools import lru_cache, partial
from typing import NamedTuple

from cabinbench.attacks.bsc.comments import Comments, Layout
from cabinbench.core.protocols import Clip

_BANDS_KEPT = 32


class Canvas:
    """It gives what `Comments.draw` does. A search moves one comment at a time, so the rows under
    the others are remembered.
    """

    def __init__(self, comments: Comments, clip: Clip) -> None:
        self.comments, self.clip = comments, clip
        self._on_clean = lru_cache(maxsize=_BANDS_KEPT)(partial(comments.draw_band, clip))

    def draw(self, layout: Layout) -> Clip:
        drawn, height = self.clip.copy(), self.comments.height
        for number, placement in enumerate(layout):
            rows = self.comments.rows_of(placement)
            if any(abs(placement.y - earlier.y) < height for earlier in layout[:number]):
                drawn[:, rows] = self.comments.draw_band(drawn, placement)
            else:
                drawn[:, rows] = self._on_clean(placement)
        return drawn


class CommentedClip(NamedTuple):
    """Comments that are yet to be drawn, so that a GPU can draw them where its engine reads."""

    canvas: Canvas
    layout: Layout

    def draw(self) -> Clip:
        return self.canvas.draw(self.layout)
