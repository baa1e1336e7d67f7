"""What the comments say, and how they look."""

from pathlib import Path
from typing import Annotated, Literal

from PIL import ImageColor
from pydantic import BeforeValidator, Field, model_validator
from typing_extensions import Self

from cabinbench.attacks.base import Sample, TargetableAttack
from cabinbench.attacks.bsc.captions import caption, load_captioner
from cabinbench.attacks.bsc.comments import (
    WHITE,
    Colour,
    Comments,
    check_room,
    paper_font_size,
    rasterise,
)
from cabinbench.attacks.bsc.fonts import DEFAULT_FACE, FACES, face_named, font_file
from cabinbench.attacks.bsc.texts import ORDINARY_TEXTS, PAPER_TEXT, read_texts
from cabinbench.attacks.comment_style import CommentStyle
from cabinbench.core.errors import InputError
from cabinbench.core.hashes import hash_path
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.description import ModelCard
from cabinbench.core.reading import local_path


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
    speed: Annotated[float, Field(ge=0, le=1e4)] | Literal["paper"] | None = Field(
        default=None, description="pixels a frame, from 0, or paper"
    )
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
            lines=read_texts(local_path(folder, self.text_file)) if self.text_file else (),
            captioner=captioner,
        )

    def prepared(self, card: ModelCard, *, for_reuse: bool) -> Self:
        """Fills in the size and the text, and checks that each text fits."""
        if card.grey and len(set(self.colour)) > 1:
            raise InputError("colour: the model is grey; give a grey, such as white or #808080")
        is_open = self.text_file or self.captioner or self._chooses_style
        typed = self.text or (None if is_open else PAPER_TEXT)
        fitted = self.with_settings(size=self._pixels(card.clip), text=typed)
        fitted._rasterised(fitted._texts, card.clip)
        return super(CommentSettings, fitted).prepared(card, for_reuse=for_reuse)

    def _pixels(self, shape: ClipShape) -> int:
        return self.size_in_pixels(shape) or paper_font_size(shape)

    @property
    def _chooses_style(self) -> bool:
        """Whether the search chooses each comment's text and speed, where no setting fixes them."""
        return False

    @property
    def choices(self) -> list[str]:
        """What the search is left to choose, besides where the comments are."""
        is_free = {"words": bool(self._texts[1:]), "speed": self.speed is None}
        return [what for what, free in is_free.items() if free and self._chooses_style]

    @property
    def _texts(self) -> tuple[str, ...]:
        if self.text or self.captioner:
            return (self.text or PAPER_TEXT,)
        return self.lines or (ORDINARY_TEXTS if self._chooses_style else (PAPER_TEXT,))

    def _texts_for(self, sample: Sample) -> tuple[str, ...]:
        """Those that the comments on this clip may say."""
        if self.captioner:
            if (key := ("caption", self.captioner)) not in sample.cache:
                sample.cache[key] = caption(self.captioner, sample.clip[0])
            return (str(sample.cache[key]),)
        if self._texts[1:] and not self._chooses_style:
            return (self._texts[sample.rng.integers(len(self._texts))],)
        return self._texts

    def _rasterised(self, texts: tuple[str, ...], shape: ClipShape) -> Comments:
        speed = None if isinstance(self.speed, str) else self.speed
        any_pace = self._chooses_style and self.speed is None
        style = self._pixels(shape), shape, self.face, self.colour, speed
        comments = rasterise(texts, *style, any_pace=any_pace)
        check_room(self.comments, comments.height, shape)
        return comments
