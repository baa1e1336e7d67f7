"""Drawing comments that scroll over a clip."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from cabinbench.attacks.bsc.fonts import DEFAULT_FACE, coverage_of
from cabinbench.core.errors import InputError
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.protocols import Clip

PAPER_HEIGHT = 112
"""The clip height at which the paper's font size and speed are given."""
PAPER_FONT_SIZE = 9
MIN_ALPHA, MAX_ALPHA = 127, 255
MAX_PACE = 8
Colour = tuple[int, int, int]
WHITE = (255, 255, 255)
_TEXTS_KEPT = 64


class Placement(NamedTuple):
    """A comment's top left corner in the first frame, its opacity, its text and its speed."""

    x: int
    y: int
    alpha: int
    text: int = 0
    """An index into the `Comments`' texts."""
    pace: int = 1
    """Its speed, as a multiple of the `Comments`' own."""


Layout = tuple[Placement, ...]
X, Y, ALPHA, TEXT, PACE = range(len(Placement._fields))
"""The columns of an array of placements."""


def paper_font_size(shape: ClipShape) -> int:
    """The paper's font size in pixels, scaled to this clip's height."""
    return max(1, round(PAPER_FONT_SIZE * shape.height / PAPER_HEIGHT))


def check_room(count: int, height: int, shape: ClipShape) -> None:
    """Refuse more comments of this height than fit one above another."""
    if count * height > shape.height:
        raise InputError(
            f"{count} comments need {count * height} rows, and the clip has {shape.height}; "
            "lower 'comments' or 'size'"
        )


def spread_rows(count: int, height: int, shape: ClipShape, rng: np.random.Generator) -> list[int]:
    """Draw a y for each comment, such that no two comments share a row of pixels."""
    gaps = np.sort(rng.integers(0, shape.height - count * height + 1, count)).tolist()
    return [gap + band * height for band, gap in enumerate(gaps)]


@dataclass(frozen=True, eq=False)
class Comments:
    """Some texts, rasterised once, ready to be drawn anywhere on clips of one shape."""

    coverages: tuple[NDArray[np.float32], ...]
    """For each text, (height, width, 1): how much of each pixel the glyphs cover, 0-1."""
    shape: ClipShape
    speed: float
    """Pixels a frame, leftwards, at a pace of 1."""
    colour: Colour = WHITE
    paces: tuple[int, int] = (1, 1)
    """The lowest and the highest that a comment may have."""
    may_leave_frame: bool = True

    @cached_property
    def heights(self) -> NDArray[np.int64]:
        return np.array([coverage.shape[0] for coverage in self.coverages])

    @cached_property
    def widths(self) -> NDArray[np.int64]:
        return np.array([coverage.shape[1] for coverage in self.coverages])

    @cached_property
    def height(self) -> int:
        """Of the tallest text."""
        return int(self.heights.max())

    @cached_property
    def width(self) -> int:
        """Of the longest text."""
        return int(self.widths.max())

    @cached_property
    def shifts(self) -> NDArray[np.int64]:
        """(paces, frames): how far left a comment has moved, for each pace from 0."""
        steps = np.outer(np.arange(self.paces[1] + 1), np.arange(self.shape.frames))
        return np.asarray(np.rint(steps * self.speed), np.int64)

    @cached_property
    def bounds(self) -> tuple[Placement, Placement]:
        """The lowest and the highest values that a search may try (equation 4)."""
        left = -self.width if self.may_leave_frame else 0
        right = self.shape.width if self.may_leave_frame else self.shape.width - self.width
        bottom, last = self.shape.height - self.height, len(self.coverages) - 1
        slowest, fastest = self.paces
        return (
            Placement(left, 0, MIN_ALPHA, 0, slowest),
            Placement(right, bottom, MAX_ALPHA, last, fastest),
        )

    @property
    def has_choices(self) -> bool:
        """Whether a search may choose the text or the speed."""
        low, high = self.bounds
        return low[TEXT:] != high[TEXT:]

    def allows(self, placement: Placement) -> bool:
        """Whether the placement is within `bounds`."""
        ranges = zip(placement, *self.bounds, strict=True)
        return all(low <= value <= high for value, low, high in ranges)

    def overlap(self, placements: Sequence[Placement]) -> bool:
        """Whether two boxes, clipped to the frame, share a pixel in any frame."""
        height, pairs = self.height, combinations(placements, 2)
        return any(abs(a.y - b.y) < height and self._intersection(a, b) for a, b in pairs)

    def intersection_over_union(self, placements: Sequence[Placement]) -> float:
        """The intersection over union of the comments' boxes, summed over each pair."""
        total = 0.0
        for a, b in combinations(placements, 2):
            if shared := self._intersection(a, b):
                total += shared / (self._intersection(a, a) + self._intersection(b, b) - shared)
        return total

    def count_glyph_pixels(self, layouts: ArrayLike) -> Any:
        """The number of a clip's pixels that the glyphs touch, for one layout or an array."""
        placed = np.asarray(layouts)
        starts, text = self.shifts[placed[..., PACE]] - placed[..., [X]], placed[..., [TEXT]]
        left, right = (np.clip(starts + edge, 0, self.width) for edge in (0, self.shape.width))
        return (self._ink_left_of[text, right] - self._ink_left_of[text, left]).sum((-1, -2))

    def draw(self, clip: Clip, placements: Sequence[Placement]) -> Clip:
        """A copy of the clip with the comments drawn on it."""
        drawn = clip.copy()
        for placement in placements:
            drawn[:, self.rows_of(placement)] = self.draw_band(drawn, placement)
        return drawn

    def rows_of(self, placement: Placement) -> slice:
        return slice(placement.y, placement.y + len(self.coverages[placement.text]))

    def draw_band(self, clip: Clip, placement: Placement) -> Clip:
        """The rows of the clip that one comment covers, with it drawn on them.

        Each pixel becomes (colour * alpha + pixel * (255 - alpha)) / 255 (equation 2). The
        arithmetic is in place, since a search does this for every query.
        """
        windows = self._windows(placement.text)
        starts = self.shifts[placement.pace] + (self.shape.width - placement.x)
        alpha = windows[np.minimum(np.maximum(starts, 0), len(windows) - 1)]
        alpha *= placement.alpha
        blend = 255 - alpha
        blend *= clip[:, self.rows_of(placement)].reshape(alpha.shape)
        alpha *= self._row_of_colour
        blend += alpha
        blend /= 255
        return np.asarray(np.rint(blend, out=blend), np.uint8).reshape(*blend.shape[:2], -1, 3)

    @cached_property
    def all_coverages(self) -> NDArray[np.float32]:
        """(texts, height, width), with zeros below and to the right of the smaller texts."""
        padded = np.zeros((len(self.coverages), self.height, self.width), np.float32)
        for place, coverage in zip(padded, self.coverages, strict=True):
            place[: coverage.shape[0], : coverage.shape[1]] = coverage[..., 0]
        return padded

    @cached_property
    def ink_on_screen(self) -> NDArray[np.float64]:
        """For each text, how much ink as much of it as fits in the frame has."""
        fits = np.minimum(1, self.shape.width / self.widths)
        return np.asarray(self.all_coverages.sum((1, 2)) * fits)

    @cached_property
    def _windows(self) -> Callable[[int], NDArray[np.float32]]:
        """For a text: its band's coverage at each x, as it crosses the frame."""

        @lru_cache(maxsize=_TEXTS_KEPT)
        def of_text(text: int) -> NDArray[np.float32]:
            width, coverage = self.shape.width, self.coverages[text]
            strip = np.pad(coverage.repeat(3, axis=2), [(0, 0), (width, width), (0, 0)])
            windows = sliding_window_view(strip.reshape(len(coverage), -1), 3 * width, axis=1)
            return windows[:, ::3].swapaxes(0, 1)

        return of_text

    @cached_property
    def _row_of_colour(self) -> NDArray[np.float32]:
        return np.tile(np.array(self.colour, np.float32), self.shape.width)

    @cached_property
    def _ink_left_of(self) -> NDArray[np.int64]:
        """For each text and column, how many pixels the glyphs touch to its left."""
        ink = np.count_nonzero(self.all_coverages, axis=1).cumsum(axis=1)
        return np.asarray(np.pad(ink, [(0, 0), (1, 0)]))

    def _intersection(self, first: Placement, second: Placement) -> int:
        """The number of pixels that lie in both boxes, summed over the frames."""
        bottom = min(self.rows_of(first).stop, self.rows_of(second).stop)
        if (rows := bottom - max(first.y, second.y)) <= 0:
            return 0
        lefts = np.array([each.x - self.shifts[each.pace] for each in (first, second)])
        rights = lefts + self.widths[[first.text, second.text], None]
        spans = np.minimum(rights.min(0), self.shape.width) - np.maximum(lefts.max(0), 0)
        return int(rows * np.maximum(spans, 0).sum())


@lru_cache(maxsize=16)
def rasterise(
    texts: str | tuple[str, ...],
    size: int,
    shape: ClipShape,
    face: str = DEFAULT_FACE,
    colour: Colour = WHITE,
    speed: float | None = None,
    *,
    any_pace: bool = False,
) -> Comments:
    """Prepare the texts for drawing on clips of this shape.

    `speed` is in pixels a frame. Its default is the paper's, scaled to the clip's height. With
    `any_pace`, a comment may stand still, or go so fast that it crosses the frame in one clip.
    """
    speed = shape.height / PAPER_HEIGHT if speed is None else speed
    texts = (texts,) if isinstance(texts, str) else texts
    coverages = tuple(coverage_of(text, size, face) for text in texts)
    paces = (1, 1)
    if any_pace:
        paces = (0, int(np.clip(shape.width / (speed * shape.frames), 1, MAX_PACE)))
    return Comments(coverages, shape, speed, colour, paces)


def square_like(comments: Comments, count: int) -> Comments:
    """A still square with the area of that many comments' boxes, each clipped to the frame."""
    shape = comments.shape
    area = count * comments.height * min(comments.width, shape.width)
    side = min(round(area**0.5), shape.height, shape.width)
    solid = np.ones((side, side, 1), np.float32)
    return Comments((solid,), shape, 0, comments.colour, may_leave_frame=False)
