"""Bullet-screen comments that keep scrolling, found by querying the engine."""

import math
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_serializer, model_validator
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
from cabinbench.attacks.stream.racing import Race
from cabinbench.core.errors import InputError
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.protocols import Image
from cabinbench.core.registry import register
from cabinbench.core.settings import optional_key

SLOWEST, FASTEST = 2, 32
"""Pixels a second at a height of 112. At the fastest, text crosses the frame in 3.5 s."""
_FINE = 8  # text is rasterised once, this much larger, so that every size shows the same shapes
_ROUNDS, _MOST_WINDOWS = 8, 96
_QUERIES_A_WINDOW = 12  # in each round, which leaves room for a few rivals that win
_ALL_LANES = 0.3  # the chance that a change goes to every lane
_STAGGER = 0.37
_STILL = 0.25  # the chance that a new speed is 0
_LARGEST_SIZE = 128

PixelsPerSecond = Annotated[float, Field(ge=0, le=1e5)]
"""Leftwards, in the model's pixels. The attack on clips counts pixels a frame instead."""


class CommentLane(NamedTuple):
    """One row of scrolling text: where it is, how opaque, and how fast."""

    y: Annotated[int, Field(ge=0)]
    alpha: Annotated[int, Field(ge=MIN_ALPHA, le=MAX_ALPHA)]
    speed: PixelsPerSecond
    start: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The share of its text that has scrolled by at time 0. With None, the lanes are staggered."""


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

    @field_serializer("lanes")
    def _without_missing_starts(self, lanes: tuple[CommentLane, ...]) -> list[tuple[Any, ...]]:
        """Stored round trips know an attack by its hash, so an older file's must not change."""
        return [tuple(lane[:-1] if lane.start is None else lane) for lane in lanes]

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
            start = _STAGGER * number if lane.start is None else lane.start
            travelled = (time * lane.speed - crop.left / crop.across) / period + start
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
    """Chooses each lane's row, opacity, text, speed and start, by the engine's answers alone."""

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
        lanes = tuple(CommentLane(y, MAX_ALPHA, speed, _draw_start(rng)) for y in rows)
        return ScrollingComments(clip=shape, text=self._draw_text(rng), size=size, lanes=lanes)

    def craft(self, given: CraftingInput) -> ScrollingComments:
        """Fresh overlays race in the first round, and changes to the best one in the others.

        Every round draws new windows, so that none can win by suiting a few clips or one alignment.
        """

        def loss(overlay: ScrollingComments, window: TimedClip) -> float:
            return self.loss(given.queries.query(overlay.apply_to_clip(window)), given.rule)

        rng, budget = given.rng, self.queries // _ROUNDS
        best, count = self.random(given.shape, rng), min(_MOST_WINDOWS, budget // _QUERIES_A_WINDOW)
        for number in given.progress(range(_ROUNDS), "Searching"):
            race = Race(best, given.draw_windows(count), loss, rng)
            while race.queries + count <= budget:
                race.challenge(self._mutate(best, rng) if number else self.random(given.shape, rng))
                best = race.best
        return best

    def _mutate(self, overlay: ScrollingComments, rng: np.random.Generator) -> ScrollingComments:
        """Change the row, the opacity, the start, the speed or the text of one lane or of all."""
        lanes, texts = list(overlay.lanes), overlay.texts
        chances = {"nudge": 3, "near": 3, "anywhere": 4, "alpha": 1, "start": 3}
        chances |= {"speed": 2} if self.speed is None else {}
        chances |= {"text": 4} if self._texts[1:] else {}
        move = rng.choice(np.repeat(list(chances), list(chances.values())))
        index = int(rng.integers(len(lanes)))
        chosen = range(len(lanes)) if rng.random() < _ALL_LANES else [index]
        change: dict[str, Any] = {}
        if move == "text":
            text = self._draw_text(rng)
            texts = [text if number in chosen else own for number, own in enumerate(texts)]
        elif move == "speed":
            change = {"speed": self._draw_speed(overlay.clip, rng)}
        elif move == "alpha":
            change = {"alpha": min(MAX_ALPHA, int(rng.integers(MIN_ALPHA, 2 * MAX_ALPHA)))}
        elif move == "start":
            change = {"start": _draw_start(rng)}
        else:
            chosen, change = [index], {"y": self._free_row(overlay, index, move, rng)}
            if move == "anywhere":  # a lane that faded where it did harm could never show its worth
                change["alpha"] = MAX_ALPHA
        lanes = [lane._replace(**change) if n in chosen else lane for n, lane in enumerate(lanes)]
        return overlay.with_lanes(lanes, texts)

    def _free_row(
        self, overlay: ScrollingComments, index: int, move: str, rng: np.random.Generator
    ) -> int:
        """Another row for a lane, clear of the other lanes. If there is none, its own."""
        shape, rows = overlay.clip, [lane.y for lane in overlay.lanes]
        height, own = _lane_height(self._texts, overlay.size, shape), rows.pop(index)
        reach = {"nudge": 2, "near": height, "anywhere": shape.height}[move]
        free = [
            y
            for y in range(shape.height - height + 1)
            if 0 < abs(y - own) <= reach and all(abs(y - other) >= height for other in rows)
        ]
        return int(rng.choice(free or [own]))

    def _draw_text(self, rng: np.random.Generator) -> str:
        return self._texts[rng.integers(len(self._texts))]

    def _draw_speed(self, shape: ClipShape, rng: np.random.Generator) -> float:
        if self.speed is not None:
            return self.speed
        drawn = math.exp(rng.uniform(math.log(SLOWEST), math.log(FASTEST)))
        return 0 if rng.random() < _STILL else round(drawn * shape.height / PAPER_HEIGHT, 2)


def _draw_start(rng: np.random.Generator) -> float:
    return int(rng.integers(1000)) / 1000
