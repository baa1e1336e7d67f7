"""Bullet-screen comments that keep scrolling, found by querying the engine."""

import math
from functools import lru_cache
from typing import Annotated, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from cabinbench.attacks.bsc.comments import (
    DEFAULT_TEXT,
    MAX_ALPHA,
    MIN_ALPHA,
    PAPER_HEIGHT,
    check_room,
    paper_font_size,
    rasterise,
    spread_rows,
)
from cabinbench.attacks.stream.base import Overlay, StreamAttack, Workshop
from cabinbench.core.model.description import ClipShape
from cabinbench.core.protocols import Image

SLOWEST, FASTEST = 2, 32
"""Pixels a second at a height of 112. At the fastest, text crosses the frame in 3.5 s."""
_FINE = 8  # text is rasterised once, this much larger, so that every size shows the same shapes
_WINDOWS, _STARTS, _RIVALS = 24, 8, 4


class Lane(NamedTuple):
    y: Annotated[int, Field(ge=0)]
    alpha: Annotated[int, Field(ge=MIN_ALPHA, le=MAX_ALPHA)]
    speed: Annotated[float, Field(ge=0, le=1e5)]
    """The model's pixels a second, leftwards."""


class ScrollingComments(Overlay):
    """Each lane repeats the text without end."""

    kind: Literal["bsc"] = "bsc"
    text: str = Field(max_length=200)
    size: int = Field(ge=1, le=128)
    lanes: tuple[Lane, ...] = Field(max_length=4096)

    def apply(self, picture: Image, time: float, aspect: float) -> Image:
        import cv2

        view, drawn, width = self.view_in(picture, aspect), picture.copy(), picture.shape[1]
        period = _tile(self.text, self.size, self.clip).shape[1] / _FINE
        for number, lane in enumerate(self.lanes):
            scale = view.across, view.down
            clear = _strip(self.text, self.size, self.clip, scale, width, lane.alpha)
            travelled = (time * lane.speed - view.left / view.across) / period + 0.37 * number
            shift = round(travelled % 1 * (clear.shape[1] - width))
            top = round(view.top + lane.y * view.down)
            rows = drawn[top : top + len(clear)]
            if len(rows):  # the paper's blend for white text, as 255 - (255 - x)(255 - a) / 255
                through = clear[: len(rows), shift : shift + width]
                rows[:] = cv2.bitwise_not(cv2.multiply(~rows, through, scale=1 / 255))
        return drawn


@lru_cache(maxsize=4)
def _tile(text: str, size: int, shape: ClipShape) -> NDArray[np.float32]:
    """The text and the gap after it, in a whole number of the model's rows."""
    coverage = rasterise(text, size * _FINE, shape).coverage[..., 0]
    return np.pad(coverage, ((0, -len(coverage) % _FINE), (0, 2 * size * _FINE)))


@lru_cache(maxsize=64)
def _strip(
    text: str, size: int, shape: ClipShape, scale: tuple[float, float], width: int, alpha: int
) -> Image:
    """How much of the picture shows through, over a frame's width and one more tile."""
    import cv2

    tile = _tile(text, size, shape)
    across, down = (
        max(1, round(n * by / _FINE)) for n, by in zip(tile.shape[::-1], scale, strict=True)
    )
    scaled = cv2.resize(tile, (across, down), interpolation=cv2.INTER_AREA)
    clear = np.rint(255 - alpha * scaled).astype(np.uint8)[:, np.arange(width + across) % across]
    return np.repeat(clear[..., None], 3, axis=2)


class CommentStream(StreamAttack):
    access = "black-box"
    queries: int = Field(default=10_000, ge=400, description="a whole number of queries, from 400")
    comments: int = Field(default=4, ge=1, description="a whole number of lanes, from 1")
    size: int | None = Field(default=None, ge=1, le=128, description="a font size in pixels")
    text: str = Field(default=DEFAULT_TEXT, max_length=200, description="at most 200 characters")
    speed: float | None = Field(default=None, ge=0, le=1e5, description="pixels a second")

    @property
    def query_budget(self) -> int:
        return self.queries

    def random(self, shape: ClipShape, rng: np.random.Generator) -> ScrollingComments:
        size = self.size or paper_font_size(shape)
        height = len(_tile(self.text, size, shape)) // _FINE
        check_room(self.comments, height, shape)
        rows = spread_rows(self.comments, height, shape, rng)
        lanes = (Lane(y, MAX_ALPHA, self._any_speed(shape, rng)) for y in rows)
        return ScrollingComments(clip=shape, text=self.text, size=size, lanes=tuple(lanes))

    def craft(self, workshop: Workshop) -> ScrollingComments:
        """Each round, the best so far and its rivals meet on new windows, so that none can win
        by suiting a few clips or one alignment.
        """
        rounds = (self.queries - _STARTS * _WINDOWS) // ((1 + _RIVALS) * _WINDOWS)
        field = [self.random(workshop.shape, workshop.rng) for _ in range(_STARTS)]
        for _ in workshop.progress(range(1 + rounds), "Searching"):
            windows = workshop.draw(_WINDOWS)
            best = min(field, key=lambda overlay: self._loss(overlay, windows, workshop))
            field = [best, *(self._changed(best, workshop.rng) for _ in range(_RIVALS))]
        return best

    def _loss(
        self, overlay: Overlay, windows: list[tuple[int, NDArray[np.float64]]], workshop: Workshop
    ) -> float:
        assert workshop.oracle is not None and workshop.rule.alarm is not None
        aspect, loss = workshop.shape.width / workshop.shape.height, 0.0
        for index, times in windows:
            frames = zip(workshop.clips[index], times, strict=True)
            logits = workshop.oracle.query(np.stack([overlay.apply(*f, aspect) for f in frames]))
            loss += np.logaddexp(0, self.sign * workshop.rule.margin(logits, workshop.rule.alarm))
        return loss

    def _changed(self, overlay: ScrollingComments, rng: np.random.Generator) -> ScrollingComments:
        shape, lanes = overlay.clip, list(overlay.lanes)
        height = len(_tile(overlay.text, overlay.size, shape)) // _FINE
        index, move = int(rng.integers(len(lanes))), rng.random()
        if move < 0.55:
            others = [lane.y for number, lane in enumerate(lanes) if number != index]
            reach = height if move < 0.25 else shape.height
            free = [
                y
                for y in range(shape.height - height + 1)
                if abs(y - lanes[index].y) <= reach and all(abs(y - o) >= height for o in others)
            ]
            lanes[index] = lanes[index]._replace(y=int(rng.choice(free)))
        elif move < 0.85 and self.speed is None:
            lanes[index] = lanes[index]._replace(speed=self._any_speed(shape, rng))
        else:
            lanes[index] = lanes[index]._replace(alpha=int(rng.integers(MIN_ALPHA, MAX_ALPHA + 1)))
        return overlay.model_copy(update={"lanes": tuple(lanes)})

    def _any_speed(self, shape: ClipShape, rng: np.random.Generator) -> float:
        drawn = math.exp(rng.uniform(math.log(SLOWEST), math.log(FASTEST)))
        return round(drawn * shape.height / PAPER_HEIGHT, 2) if self.speed is None else self.speed
