"""What the comments say, and how they look."""

from pathlib import Path
from typing import Annotated, TypeVar

from PIL import ImageColor
from pydantic import BeforeValidator, Field, model_validator

from cabinbench.attacks.base import AimedAttack, Case
from cabinbench.attacks.bsc.captions import caption, load_captioner
from cabinbench.attacks.bsc.comments import (
    DEFAULT_TEXT,
    WHITE,
    Colour,
    Comments,
    check_room,
    paper_font_size,
    rasterise,
)
from cabinbench.attacks.bsc.fonts import DEFAULT_FACE, FACES, face_named, font_file
from cabinbench.core.errors import InputError
from cabinbench.core.hashes import hash_path
from cabinbench.core.model.description import ClipShape
from cabinbench.core.reading import local_path, read_text

MAX_CHARACTERS, MAX_LINES = 200, 1000
Pixels = Annotated[int, Field(ge=1, le=512)]
ShareOfHeight = Annotated[str, Field(pattern=r"^\d{1,2}(\.\d+)?%$")]
Same = TypeVar("Same", bound="CommentSettings")


def _rgb(value: object) -> object:
    try:
        return ImageColor.getrgb(value)[:3] if isinstance(value, str) else value
    except ValueError:
        raise ValueError(
            f"can't read '{value}'; give a name or a code, as in red or #ffd700"
        ) from None


class CommentSettings(AimedAttack):
    comments: int = Field(default=4, ge=1, description="a whole number of comments, from 1")
    size: Pixels | ShareOfHeight | None = Field(
        default=None, description="a font size in pixels, or a share of the height such as 8%"
    )
    face: str = DEFAULT_FACE
    colour: Annotated[Colour, BeforeValidator(_rgb)] = WHITE
    speed: float | None = Field(default=None, ge=0, le=1e4, description="pixels a frame, from 0")
    text: str | None = Field(
        default=None, max_length=MAX_CHARACTERS, description="at most 200 characters"
    )
    text_file: str | None = None
    captioner: str | None = None
    lines: tuple[str, ...] = ()
    """Those of `text_file`. With `face_hash`, they make a run notice that a file has changed."""
    face_hash: str | None = None

    @model_validator(mode="after")
    def _one_source_of_text(self: Same) -> Same:
        if sum(source is not None for source in (self.text, self.text_file, self.captioner)) > 1:
            raise ValueError("give only one of text, text_file and captioner")
        return self

    def with_files_from(self: Same, folder: Path) -> Same:
        face, captioner = face_named(self.face, folder), self.captioner
        if captioner:
            beside = local_path(folder, captioner)
            captioner = str(beside) if beside.is_dir() else captioner
            load_captioner(captioner)
        return self.with_settings(
            face=face,
            face_hash=None if face in FACES else hash_path(font_file(face)),
            lines=_lines_of(local_path(folder, self.text_file)) if self.text_file else (),
            captioner=captioner,
        )

    def _fitted(self: Same, shape: ClipShape) -> Same:
        """With its size and text filled in, once each text is known to fit."""
        typed = None if self.text_file or self.captioner else self.text or DEFAULT_TEXT
        fitted = self.with_settings(size=self._pixels(shape), text=typed)
        for text in self.lines or [typed]:
            fitted._rasterised(text, shape)
        return fitted

    def _pixels(self, shape: ClipShape) -> int:
        if isinstance(self.size, str):
            return max(1, round(float(self.size[:-1]) * shape.height / 100))
        return self.size or paper_font_size(shape)

    def _text_for(self, case: Case) -> str:
        if self.captioner:
            name = self.captioner
            return case.once(("caption", name), lambda: caption(name, case.clip[0]))
        if self.lines[1:]:
            return self.lines[case.rng.integers(len(self.lines))]
        return self.lines[0] if self.lines else self.text or DEFAULT_TEXT

    def _rasterised(self, text: str | None, shape: ClipShape) -> Comments:
        text = self.text or DEFAULT_TEXT if text is None else text
        comments = rasterise(text, self._pixels(shape), shape, self.face, self.colour, self.speed)
        check_room(self.comments, comments.height, shape)
        return comments


def _lines_of(path: Path) -> tuple[str, ...]:
    lines = [" ".join(line.split()) for line in read_text(path, limit=1 << 20).splitlines()]
    for number, line in enumerate(lines, start=1):
        if len(line) > MAX_CHARACTERS:
            raise InputError(f"{path}, line {number} has over {MAX_CHARACTERS} characters")
    kept = tuple(filter(None, lines))
    if not 0 < len(kept) <= MAX_LINES:
        raise InputError(f"{path} has {len(kept)} lines of text; give 1 to {MAX_LINES}")
    return kept
