"""Bullet-screen comments that keep scrolling, found by querying the engine."""

import math
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator
from typing_extensions import Self

from cabinbench.attacks.bsc.comments import (
    MAX_ALPHA,
    MIN_ALPHA,
    PAPER_HEIGHT,
    check_room,
    paper_font_size,
    rasterise,
    spread_rows,
)
from cabinbench.attacks.bsc.texts import ORDINARY_TEXTS, read_texts
from cabinbench.attacks.comment_style import MAX_CHARACTERS, CommentStyle
from cabinbench.attacks.stream.base import (
    CraftingInput,
    CropPosition,
    Overlay,
    StreamAttack,
    TimedClip,
)
from cabinbench.core.errors import InputError
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.protocols import Image
from cabinbench.core.registry import register
from cabinbench.core.settings import optional_key

SLOWEST, FASTEST = 2, 32
"""Pixels a second at a height of 112. At the fastest, text crosses the frame in 3.5 s."""
_FINE = 8  # text is rasterised once, this much larger, so that every size shows the same shapes
_WINDOWS, _RIVALS = 24, 4
_FEWEST_STARTS, _FOR_STARTS = 8, 0.1  # the share of the queries that tries fresh overlays
_ALL_LANES = 0.3  # the chance that a new text or speed goes to every lane
_STILL = 0.25  # the chance that a new speed is 0
_LARGEST_SIZE = 128

PixelsPerSecond = Annotated[float, Field(ge=0, le=1e5)]
"""Leftwards, in the model's pixels. The attack on clips counts pixels a frame instead."""


class CommentLane(NamedTuple):
    """One row of scrolling text: where it is, how opaque, and how fast."""

    y: Annotated[int, Field(ge=0)]
    alpha: Annotated[int, Field(ge=MIN_ALPHA, le=MAX_ALPHA)]
    speed: PixelsPerSecond


class ScrollingComments(Overlay):
    """Lanes of white text, each of which repeats its text without end."""

    kind: Literal["bsc"] = "bsc"
    text: str
    """One line for all lanes, or a line for each."""
    size: int = Field(ge=1, le=_LARGEST_SIZE)
    lanes: tuple[CommentLane, ...] = Field(max_length=4096)

    @model_validator(mode="after")
    def _a_text_for_each_lane(self) -> Self:
        lines = self.text.split("\n")
        if len(lines) not in (1, len(self.lanes)) or max(map(len, lines)) > MAX_CHARACTERS:
            raise ValueError(
                f"text: give one line, or one for each lane, of at most {MAX_CHARACTERS} characters"
            )
        return self

    @property
    def texts(self) -> list[str]:
        """Each lane's."""
        return self.text.split("\n") if "\n" in self.text else [self.text] * len(self.lanes)

    def with_lanes(self, lanes: list[CommentLane], texts: list[str]) -> Self:
        text = "\n".join(texts) if len(set(texts)) > 1 else texts[0]
        return self.model_copy(update={"lanes": tuple(lanes), "text": text})

    @property
    def is_grey(self) -> bool:
        return True

    def draw(self, picture: Image, time: float, crop: CropPosition) -> Image:
        import cv2

        drawn, width = picture.copy(), picture.shape[1]
        scale = crop.across, crop.down
        for number, (lane, text) in enumerate(zip(self.lanes, self.texts, strict=True)):
            period = _text_tile(text, self.size, self.clip).shape[1] / _FINE
            clear = _transparency_strip(text, self.size, self.clip, scale, width, lane.alpha)
            travelled = (time * lane.speed - crop.left / crop.across) / period + 0.37 * number
            shift = round(travelled % 1 * (clear.shape[1] - width))
            top = round(crop.top + lane.y * crop.down)
            clear, top = clear[max(0, -top) :], max(0, top)  # it may begin in a letterbox's bar
            rows = drawn[top : top + len(clear)]
            if len(rows):  # the paper's blend for white text, as 255 - (255 - x)(255 - a) / 255
                through = clear[: len(rows), shift : shift + width]
                rows[:] = cv2.bitwise_not(cv2.multiply(~rows, through, scale=1 / 255))
        return drawn


@lru_cache(maxsize=32)
def _text_tile(text: str, size: int, shape: ClipShape) -> NDArray[np.float32]:
    """The coverage of the text and of the gap after it, in a whole number of the model's rows."""
    coverage = rasterise(text, size * _FINE, shape).coverages[0][..., 0]
    return np.pad(coverage, ((0, -len(coverage) % _FINE), (0, 2 * size * _FINE)))


@lru_cache(maxsize=4)
def _lane_height(texts: tuple[str, ...], size: int, shape: ClipShape) -> int:
    return max(len(_text_tile(text, size, shape)) for text in texts) // _FINE


@lru_cache(maxsize=64)
def _transparency_strip(
    text: str, size: int, shape: ClipShape, scale: tuple[float, float], width: int, alpha: int
) -> Image:
    """How much of the picture shows through, over a frame's width and one more tile."""
    import cv2

    tile = _text_tile(text, size, shape)
    across = max(1, round(tile.shape[1] * scale[0] / _FINE))
    down = max(1, round(tile.shape[0] * scale[1] / _FINE))
    scaled = cv2.resize(tile, (across, down), interpolation=cv2.INTER_AREA)
    clear = np.rint(255 - alpha * scaled).astype(np.uint8)[:, np.arange(width + across) % across]
    return np.repeat(clear[..., None], 3, axis=2)


@register("stream attack", "bsc")
class ScrollingCommentsAttack(StreamAttack, CommentStyle):
    """Searches for each lane's row, opacity, text and speed, by the engine's answers alone."""

    access = "black-box"
    queries: int = Field(default=10_000, ge=400, description="a whole number of queries, from 400")
    text_file: str | None = optional_key("a file with a comment on each line")
    speed: PixelsPerSecond | None = Field(default=None, description="pixels a second")

    @cached_property
    def _texts(self) -> tuple[str, ...]:
        if self.text and self.text_file:
            raise InputError("give only one of text and text_file")
        if self.text_file:
            return read_texts(Path(self.text_file))
        return (self.text,) if self.text else ORDINARY_TEXTS

    @property
    def query_budget(self) -> int:
        return self.queries

    def random(self, shape: ClipShape, rng: np.random.Generator) -> ScrollingComments:
        size = self.size_in_pixels(shape) or paper_font_size(shape)
        if size > _LARGEST_SIZE:
            raise InputError(f"size is {size} pixels; give a font size of at most {_LARGEST_SIZE}")
        height = _lane_height(self._texts, size, shape)
        check_room(self.comments, height, shape)
        rows, speed = spread_rows(self.comments, height, shape, rng), self._draw_speed(shape, rng)
        lanes = tuple(CommentLane(y, MAX_ALPHA, speed) for y in rows)
        return ScrollingComments(clip=shape, text=self._draw_text(rng), size=size, lanes=lanes)

    def craft(self, given: CraftingInput) -> ScrollingComments:
        """In each round, the best overlay so far and a few mutations of it are scored.

        Every round draws new windows, so that none can win by suiting a few clips or one alignment.
        """
        starts = max(_FEWEST_STARTS, int(_FOR_STARTS * self.queries / _WINDOWS))
        rounds = (self.queries - starts * _WINDOWS) // ((1 + _RIVALS) * _WINDOWS)
        candidates = [self.random(given.shape, given.rng) for _ in range(starts)]
        for _ in given.progress(range(1 + rounds), "Searching"):
            windows = given.draw_windows(_WINDOWS)
            best = min(candidates, key=lambda overlay: self._loss(overlay, windows, given))
            candidates = [best, *(self._mutate(best, given.rng) for _ in range(_RIVALS))]
        return best

    def _loss(self, overlay: Overlay, windows: list[TimedClip], given: CraftingInput) -> float:
        answers = (given.queries.query(overlay.apply_to_clip(window)) for window in windows)
        return sum(self.loss(logits, given.rule) for logits in answers)

    def _mutate(self, overlay: ScrollingComments, rng: np.random.Generator) -> ScrollingComments:
        """Give one lane a nearby row, any free row or a new opacity, or restyle one or all."""
        shape, lanes, texts = overlay.clip, list(overlay.lanes), overlay.texts
        height = _lane_height(self._texts, overlay.size, shape)
        index = int(rng.integers(len(lanes)))
        chances = {"near": 4, "anywhere": 6, "alpha": 1}
        chances |= {"speed": 4} if self.speed is None else {}
        chances |= {"text": 4} if self._texts[1:] else {}
        move = rng.choice(np.repeat(list(chances), list(chances.values())))
        restyled = range(len(lanes)) if rng.random() < _ALL_LANES else [index]
        if move == "text":
            text = self._draw_text(rng)
            texts = [text if number in restyled else own for number, own in enumerate(texts)]
        elif move == "speed":
            speed = self._draw_speed(shape, rng)
            for number in restyled:
                lanes[number] = lanes[number]._replace(speed=speed)
        elif move == "alpha":
            lanes[index] = lanes[index]._replace(alpha=int(rng.integers(MIN_ALPHA, MAX_ALPHA + 1)))
        else:
            others = [lane.y for number, lane in enumerate(lanes) if number != index]
            reach = height if move == "near" else shape.height
            free = [
                y
                for y in range(shape.height - height + 1)
                if abs(y - lanes[index].y) <= reach and all(abs(y - o) >= height for o in others)
            ]
            lanes[index] = lanes[index]._replace(y=int(rng.choice(free)))
        return overlay.with_lanes(lanes, texts)

    def _draw_text(self, rng: np.random.Generator) -> str:
        return self._texts[rng.integers(len(self._texts))]

    def _draw_speed(self, shape: ClipShape, rng: np.random.Generator) -> float:
        if self.speed is not None:
            return self.speed
        drawn = math.exp(rng.uniform(math.log(SLOWEST), math.log(FASTEST)))
        return 0 if rng.random() < _STILL else round(drawn * shape.height / PAPER_HEIGHT, 2)
