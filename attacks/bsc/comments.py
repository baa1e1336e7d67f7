"""Drawing comments that scroll over a clip."""

from collections.abc import Sequence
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
DEFAULT_TEXT = "two people are standing in a room"
MIN_ALPHA, MAX_ALPHA = 127, 255
Colour = tuple[int, int, int]
WHITE = (255, 255, 255)


class Placement(NamedTuple):
    """A comment's top left corner in the first frame, and its opacity."""

    x: int
    y: int
    alpha: int


Layout = tuple[Placement, ...]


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
    """One text, rasterised once, ready to be drawn anywhere on clips of one shape."""

    coverage: NDArray[np.float32]
    """(height, width, 1): how much of each pixel the glyphs cover, 0-1."""
    shape: ClipShape
    shifts: tuple[int, ...]
    """How far left the comments have moved in each frame."""
    colour: Colour = WHITE
    may_leave_frame: bool = True

    @property
    def height(self) -> int:
        return int(self.coverage.shape[0])

    @property
    def width(self) -> int:
        return int(self.coverage.shape[1])

    @cached_property
    def bounds(self) -> tuple[Placement, Placement]:
        """The lowest and the highest x, y and alpha that a search may try (equation 4)."""
        left = -self.width if self.may_leave_frame else 0
        right = self.shape.width if self.may_leave_frame else self.shape.width - self.width
        bottom = self.shape.height - self.height
        return Placement(left, 0, MIN_ALPHA), Placement(right, bottom, MAX_ALPHA)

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
        starts = np.array(self.shifts) - np.asarray(layouts)[..., :1]
        left, right = (np.clip(starts + edge, 0, self.width) for edge in (0, self.shape.width))
        return (self._ink_left_of[right] - self._ink_left_of[left]).sum((-1, -2))

    def draw(self, clip: Clip, placements: Sequence[Placement]) -> Clip:
        """A copy of the clip with the comments drawn on it."""
        drawn = clip.copy()
        for placement in placements:
            drawn[:, placement.y : placement.y + self.height] = self.draw_band(drawn, placement)
        return drawn

    def draw_band(self, clip: Clip, placement: Placement) -> Clip:
        """The rows of the clip that one comment covers, with it drawn on them.

        Each pixel becomes (colour * alpha + pixel * (255 - alpha)) / 255 (equation 2). The
        arithmetic is in place, since a search does this for every query.
        """
        x, y, opacity = placement
        windows, colours = self._windows
        starts = [min(max(0, self.shape.width + s - x), len(windows) - 1) for s in self.shifts]
        alpha = windows[starts]
        alpha *= opacity
        blend = 255 - alpha
        blend *= clip[:, y : y + self.height].reshape(alpha.shape)
        alpha *= colours
        blend += alpha
        blend /= 255
        return np.asarray(np.rint(blend, out=blend), np.uint8).reshape(*blend.shape[:2], -1, 3)

    @cached_property
    def _windows(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """A band's coverage for each x as the text crosses the frame, and a band of its colour."""
        width = self.shape.width
        strip = np.pad(self.coverage.repeat(3, axis=2), [(0, 0), (width, width), (0, 0)])
        windows = sliding_window_view(strip.reshape(self.height, -1), 3 * width, axis=1)
        colours = np.tile(np.array(self.colour, np.float32), (self.height, width))
        return windows[:, ::3].swapaxes(0, 1), colours

    @cached_property
    def _ink_left_of(self) -> NDArray[np.int64]:
        """For each column of the text, how many pixels the glyphs touch to its left."""
        return np.append(0, np.count_nonzero(self.coverage, axis=(0, 2)).cumsum())

    def _intersection(self, first: Placement, second: Placement) -> int:
        """The number of pixels that lie in both boxes, summed over the frames."""
        rows = self.height - abs(first.y - second.y)
        if rows <= 0:
            return 0
        left, right = max(first.x, second.x), min(first.x, second.x) + self.width
        spans = (
            min(right - shift, self.shape.width) - max(left - shift, 0) for shift in self.shifts
        )
        return rows * sum(span for span in spans if span > 0)


@lru_cache(maxsize=16)
def rasterise(
    text: str,
    size: int,
    shape: ClipShape,
    face: str = DEFAULT_FACE,
    colour: Colour = WHITE,
    speed: float | None = None,
) -> Comments:
    """Prepare the text for drawing on clips of this shape.

    `speed` is in pixels a frame. Its default is the paper's, scaled to the clip's height.
    """
    speed = shape.height / PAPER_HEIGHT if speed is None else speed
    shifts = tuple(round(frame * speed) for frame in range(shape.frames))
    return Comments(coverage_of(text, size, face), shape, shifts, colour)


def square_like(comments: Comments, count: int) -> Comments:
    """A still square with the area of that many comments' boxes, each clipped to the frame."""
    shape = comments.shape
    area = count * comments.height * min(comments.width, shape.width)
    side = min(round(area**0.5), shape.height, shape.width)
    solid = np.ones((side, side, 1), np.float32)
    return Comments(solid, shape, (0,) * shape.frames, comments.colour, may_leave_frame=False)
