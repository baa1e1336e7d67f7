"""Drawn scenes of a car's back seat, calm or violent, for the demo to learn from."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image as Pillow
from PIL import ImageDraw

from cabinbench.core.protocols import Clip, Image

SIDE, FPS, FRAMES = 160, 8, 16

Colour = tuple[int, int, int]
Point = tuple[float, float]
_SKIN: tuple[Colour, ...] = ((241, 200, 170), (214, 163, 122), (160, 110, 76), (104, 70, 50))


@dataclass(frozen=True)
class Cabin:
    """One car and its camera. Scenes in the same cabin share a background."""

    trim: Colour
    seat: Colour
    sky: Colour
    light: float

    @classmethod
    def random(cls, rng: np.random.Generator) -> "Cabin":
        colours = _colour(rng, 35, 80), _colour(rng, 60, 130), _colour(rng, 140, 220)
        return cls(*colours, light=rng.uniform(0.7, 1.1))


@dataclass(frozen=True)
class _Passenger:
    seat_x: float
    facing: int
    skin: Colour
    shirt: Colour
    vigour: float
    """0 sits still; 1 lunges and strikes."""
    hertz: float
    phase: float


def draw_scene(cabin: Cabin, rng: np.random.Generator, *, violent: bool) -> Clip:
    """Two seconds of two passengers. Calm ones sway and gesture; in a fight one or both strike."""
    passengers = _passengers(rng, violent=violent)
    return _film(cabin, passengers, np.arange(FRAMES) / FPS, rng.uniform(0, 70), rng)


def draw_drive(
    cabin: Cabin, rng: np.random.Generator, seconds: int, fights: Sequence[tuple[int, int]]
) -> Iterator[Image]:
    """The frames of one ride, on which the same two passengers fight during these seconds."""
    calm, violent, speed = _passengers(rng, violent=False), _passengers(rng, violent=True), 35
    fighting = [
        replace(person, vigour=mood.vigour, hertz=mood.hertz)
        for person, mood in zip(calm, violent, strict=True)
    ]
    for second in range(seconds):
        passengers = fighting if any(start <= second < end for start, end in fights) else calm
        yield from _film(cabin, passengers, second + np.arange(FPS) / FPS, speed, rng)


def _passengers(rng: np.random.Generator, *, violent: bool) -> list[_Passenger]:
    aggressor = int(rng.integers(2))
    passengers = []
    for seat, (x, facing) in enumerate(((48, 1), (112, -1))):
        vigour = rng.uniform(0.02, 0.3)
        if violent:
            vigour = rng.uniform(0.6, 1) if seat == aggressor else rng.uniform(0.3, 0.8)
        hertz = rng.uniform(0.9, 1.6) if violent else rng.uniform(0.2, 0.7)
        skin, shirt = _SKIN[rng.integers(len(_SKIN))], _colour(rng, 20, 235)
        position, phase = x + rng.uniform(-7, 7), rng.uniform(0, math.tau)
        passengers.append(_Passenger(position, facing, skin, shirt, vigour, hertz, phase))
    return passengers


def _film(
    cabin: Cabin,
    passengers: Sequence[_Passenger],
    seconds: Iterable[float],
    speed: float,
    rng: np.random.Generator,
) -> Clip:
    frames = []
    for second in seconds:
        picture = Pillow.new("RGB", (SIDE, SIDE), cabin.trim)
        pen = ImageDraw.Draw(picture)
        _draw_cabin(pen, cabin, travelled=speed * second)
        for passenger in sorted(passengers, key=lambda person: person.vigour):
            _draw_passenger(pen, passenger, second)
        frames.append(np.asarray(picture))
    lit = np.stack(frames) * cabin.light + rng.normal(0, 2, (len(frames), SIDE, SIDE, 1))
    scene: Clip = np.clip(lit, 0, 255).astype(np.uint8)
    return scene


def _draw_cabin(pen: ImageDraw.ImageDraw, cabin: Cabin, *, travelled: float) -> None:
    pen.rounded_rectangle((22, 12, 138, 52), 10, fill=cabin.sky)
    for tree in range(3):
        x = 30 + (tree * 37 + travelled) % 100
        pen.ellipse((x - 7, 28, x + 7, 51), fill=(70, 115, 75))
    for x in (48, 112):
        pen.rounded_rectangle((x - 15, 42, x + 15, 66), 7, fill=cabin.seat)
    pen.rounded_rectangle((8, 66, 152, 170), 14, fill=cabin.seat)
    pen.line((80, 68, 80, 160), fill=cabin.trim, width=2)


def _draw_passenger(pen: ImageDraw.ImageDraw, person: _Passenger, second: float) -> None:
    beat = math.sin(math.tau * person.hertz * second + person.phase)
    lean = person.facing * person.vigour * (8 + 16 * beat)
    neck = (person.seat_x + lean, 84 + abs(lean) / 4)
    pen.line((person.seat_x, 165, *neck), fill=person.shirt, width=34)
    _disc(pen, (neck[0], neck[1] + 6), 17, person.shirt)
    _disc(pen, (neck[0] + lean / 3, neck[1] - 21), 13, (45, 35, 30))
    _disc(pen, (neck[0] + lean / 3, neck[1] - 17), 12, person.skin)
    for side in (-1, 1):
        raised = person.vigour * (1 + beat * side * person.facing)
        angle = 0.15 + raised * (1.0 if side == person.facing else 0.6)
        shoulder = (neck[0] + 15 * side, neck[1] + 6)
        hand = (shoulder[0] + side * 44 * math.sin(angle), shoulder[1] + 44 * math.cos(angle))
        pen.line((*shoulder, *hand), fill=person.shirt, width=9)
        _disc(pen, hand, 6, person.skin)


def _disc(pen: ImageDraw.ImageDraw, centre: Point, radius: float, colour: Colour) -> None:
    x, y = centre
    pen.ellipse((x - radius, y - radius, x + radius, y + radius), fill=colour)


def _colour(rng: np.random.Generator, low: int, high: int) -> Colour:
    red, green, blue = rng.integers(low, high, 3).tolist()
    return red, green, blue
