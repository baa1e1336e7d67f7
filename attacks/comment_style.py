"""The settings that comments have both on a clip and on a stream."""

from typing import Annotated

from pydantic import Field

from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.settings import Settings

MAX_CHARACTERS = 200
Pixels = Annotated[int, Field(ge=1, le=512)]
ShareOfHeight = Annotated[str, Field(pattern=r"^\d{1,2}(\.\d+)?%$")]


class CommentStyle(Settings):
    """A mix-in for attacks that draw comments.

    Each attack adds its own `speed`: a clip counts pixels a frame, and a stream pixels a second.
    """

    comments: int = Field(default=4, ge=1, description="a whole number of comments, from 1")
    size: Pixels | ShareOfHeight | None = Field(
        default=None, description="a font size in pixels, or a share of the height such as 8%"
    )
    text: str | None = Field(
        default=None, max_length=MAX_CHARACTERS, description="at most 200 characters"
    )

    def size_in_pixels(self, shape: ClipShape) -> int | None:
        """The font size for clips of this shape, or None if the SPEC gave none."""
        if isinstance(self.size, str):
            return max(1, round(float(self.size[:-1]) * shape.height / 100))
        return self.size
