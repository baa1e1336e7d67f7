"""Where the model's picture lies in a video's frame, to the pixel."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from cabinbench.core.model.clip_shape import ClipShape, Rounding
from cabinbench.core.resizing import is_opencv


class Placement(NamedTuple):
    """The size that a whole frame is scaled to, and the corner of the model's picture in that.

    `left` or `top` is negative where the picture is padded, as in a letterbox.
    """

    width: int
    height: int
    left: int
    top: int

    def filled(self, shape: ClipShape) -> tuple[slice, slice]:
        """The rows and columns of the model's picture that show the frame, and not padding."""
        return (
            slice(max(0, -self.top), min(shape.height, self.height - self.top)),
            slice(max(0, -self.left), min(shape.width, self.width - self.left)),
        )


class _Rounder(NamedTuple):
    side: Callable[[int, int, int], int]
    """The free side's new length, from the set side's new length and the old free and set sides."""
    offset: Callable[[float], int]
    """Where the crop starts, from half of the pixels that it cuts off."""


# Each library's own arithmetic, down to the order of its floating-point steps.
_ROUNDERS: dict[Rounding, _Rounder] = {
    "opencv": _Rounder(lambda new, free, old: round(new * (free / old)), math.floor),
    "mmcv": _Rounder(lambda new, free, old: int(free * (new / old) + 0.5), math.floor),
    "torchvision": _Rounder(lambda new, free, old: int(new * free / old), round),
    "transformers": _Rounder(lambda new, free, old: int(new * free / old), math.floor),
    "pytorchvideo": _Rounder(lambda new, free, old: int(free / old * new), math.ceil),
}


def rounding_of(shape: ClipShape) -> Rounding:
    """Pillow's filters are mostly reached through torchvision's transforms."""
    return shape.rounding or ("opencv" if is_opencv(shape.resize) else "torchvision")


@lru_cache(maxsize=64)  # a stream asks for each frame
def place(shape: ClipShape, aspect: float) -> Placement:
    """Place a frame whose width over height, as a player shows it, is `aspect`."""
    rounder = _ROUNDERS[rounding_of(shape)]
    width, height = _scaled_size(shape, Fraction(aspect).limit_denominator(20_000), rounder)
    left, top = (
        rounder.offset(spare / 2) if spare >= 0 else -(-spare // 2)
        for spare in (width - shape.width, height - shape.height)
    )
    return Placement(width, height, left, top)


def _scaled_size(shape: ClipShape, aspect: Fraction, rounder: _Rounder) -> tuple[int, int]:
    if shape.fit == "stretch":
        return shape.width, shape.height
    if shape.scale_to:
        return shape.scale_to[1], shape.scale_to[0]
    width, height = shape.short_side or shape.width, shape.short_side or shape.height
    across, down = aspect.numerator, aspect.denominator
    choose = min if shape.fit == "letterbox" else max
    return (
        max(1, choose(width, rounder.side(height, across, down))),
        max(1, choose(height, rounder.side(width, down, across))),
    )
