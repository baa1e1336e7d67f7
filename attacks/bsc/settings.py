"""What the comments say, and how they look."""

from pathlib import Path
from typing import Annotated

from PIL import ImageColor
from pydantic import BeforeValidator, Field, model_validator
from typing_extensions import Self

from cabinbench.attacks.base import Sample, TargetableAttack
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
from cabinbench.attacks.comment_style import MAX_CHARACTERS, CommentStyle
from cabinbench.core.errors import InputError
from cabinbench.core.hashes import hash_path
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.description import ModelCard
from cabinbench.core.reading import local_path, read_text

MAX_LINES = 1000


def _rgb(value: object) -> object:
    try:
        return ImageColor.getrgb(value)[:3] if isinstance(value, str) else value
    except ValueError:
        raise ValueError(
            f"can't read '{value}'; give a name or a code, as in red or #ffd700"
        ) from None


class CommentSettings(TargetableAttack, CommentStyle):
    face: str = DEFAULT_FACE
    colour: Annotated[Colour, BeforeValidator(_rgb)] = WHITE
    speed: float | None = Field(default=None, ge=0, le=1e4, description="pixels a frame, from 0")
    text_file: str | None = None
    captioner: str | None = None
    lines: tuple[str, ...] = ()
    """Those of `text_file`. With `face_hash`, they make a run notice that a file has changed."""
    face_hash: str | None = None

    @model_validator(mode="after")
    def _one_source_of_text(self) -> Self:
        if sum(source is not None for source in (self.text, self.text_file, self.captioner)) > 1:
            raise ValueError("give only one of text, text_file and captioner")
        return self

    def with_files_from(self, folder: Path) -> Self:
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

    def prepared(self, card: ModelCard, *, for_reuse: bool) -> Self:
        """Fills in the size and the text, and checks that each text fits."""
        if card.grey and len(set(self.colour)) > 1:
            raise InputError("colour: the model is grey; give a grey, such as white or #808080")
        typed = None if self.text_file or self.captioner else self.text or DEFAULT_TEXT
        fitted = self.with_settings(size=self._pixels(card.clip), text=typed)
        for text in self.lines or [typed]:
            fitted._rasterised(text, card.clip)
        return super(CommentSettings, fitted).prepared(card, for_reuse=for_reuse)

    def _pixels(self, shape: ClipShape) -> int:
        return self.size_in_pixels(shape) or paper_font_size(shape)

    def _text_for(self, sample: Sample) -> str:
        if self.captioner:
            if (key := ("caption", self.captioner)) not in sample.cache:
                sample.cache[key] = caption(self.captioner, sample.clip[0])
            return str(sample.cache[key])
        if self.lines[1:]:
            return self.lines[sample.rng.integers(len(self.lines))]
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
