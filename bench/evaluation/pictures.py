"""Frames as data URLs, which a report can hold with no other file."""

import base64
import io
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image as Pillow

from cabinbench.core.protocols import Clip, Image

MAX_SIDE = 256
_MOST_FRAMES = 32


def data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def lossless_frame(frame: Image) -> str:
    """The frame as a PNG, since lossy coding would hide or invent changes of a few grey levels."""
    return _encode([frame], "png")


def animation(clip: Clip, seconds: float) -> str:
    """The clip as a WebP that loops. A long clip is thinned to `_MOST_FRAMES`."""
    shown = list(clip[:: math.ceil(len(clip) / _MOST_FRAMES)])
    return _encode(shown, "webp", duration=round(1000 * seconds / len(shown)), loop=0)


def heat_over(frame: Image, heat: NDArray[Any]) -> str:
    """The frame with a heat map of shape (H, W) laid over it."""
    from matplotlib import colormaps

    # A gradient's few highest pixels would leave all the others dark.
    top = float(np.quantile(heat, 0.99)) or float(heat.max()) or 1
    colours = colormaps["inferno"](np.clip(heat / top, 0, 1), bytes=True)[..., :3]
    return _encode([(0.35 * frame + 0.65 * colours).astype(np.uint8)], "webp")


def _encode(frames: list[Image], kind: str, **options: Any) -> str:
    first, *others = pictures = [Pillow.fromarray(frame) for frame in frames]
    for picture in pictures:
        picture.thumbnail((MAX_SIDE, MAX_SIDE))
    file = io.BytesIO()
    first.save(file, kind, save_all=bool(others), append_images=others, **options)
    return data_url(kind, file.getvalue())
