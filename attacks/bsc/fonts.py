"""The fonts that comments are set in."""

from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image as Pillow
from PIL import ImageDraw, ImageFont

from cabinbench.core.errors import InputError, suggest
from cabinbench.core.reading import local_path

DEFAULT_FACE = "serif"
FACES = {
    "sans": "DejaVuSans.ttf",
    "serif": "DejaVuSerif.ttf",
    "sans-mono": "DejaVuSansMono.ttf",
    "sans-condensed": "DejaVuSansCondensed.ttf",
    "serif-condensed": "DejaVuSerifCondensed.ttf",
}


def face_named(written: str, folder: Path) -> str:
    """Turn what the user wrote into a key of `FACES`, or else the path of a font file."""
    letters = "".join(filter(str.isalpha, written.lower())).removeprefix("dejavu")
    for face in FACES:
        if letters == face.replace("-", ""):
            return face
    if not local_path(folder, written).is_file():
        raise InputError(f"face: '{written}' is no font file; {suggest(written, FACES)}")
    return str(local_path(folder, written))


def font_file(face: str = DEFAULT_FACE) -> Path:
    """The file of a face. matplotlib ships three of `FACES`, and we ship the other two."""
    import matplotlib

    if face not in FACES:
        return Path(face)
    shipped = Path(__file__).with_name("faces") / FACES[face]
    in_matplotlib = Path(matplotlib.get_data_path(), "fonts/ttf", FACES[face])
    return shipped if shipped.is_file() else in_matplotlib


@lru_cache(maxsize=64)
def coverage_of(text: str, size: int, face: str) -> NDArray[np.float32]:
    """How much of each pixel the text's glyphs cover, from 0 to 1, as (height, width, 1)."""
    for character in text:
        if ord(character) not in _characters_in(face):
            raise InputError(
                f"text: {font_file(face).name} has no glyph for {character!r}; "
                "give face= a font file that has"
            )
    # The basic layout is in every build of Pillow, so every machine draws the same pixels.
    font = ImageFont.truetype(font_file(face), size, layout_engine=ImageFont.Layout.BASIC)
    left, top, right, bottom = map(int, font.getbbox(text))
    canvas = Pillow.new("L", (right - left, bottom - top))
    ImageDraw.Draw(canvas).text((-left, -top), text, fill=255, font=font)
    if canvas.getbbox() is None:
        raise InputError(f"text: {text!r} draws nothing at a size of {size}")
    return np.asarray(canvas, np.float32)[..., None] / np.float32(255)


@cache
def _characters_in(face: str) -> frozenset[int]:
    from matplotlib.ft2font import FT2Font

    try:
        return frozenset(FT2Font(str(font_file(face))).get_charmap())
    except (RuntimeError, OSError):
        raise InputError(f"face: {face} can't be read as a TrueType or OpenType font") from None
