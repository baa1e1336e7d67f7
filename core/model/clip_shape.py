"""The `clip` section of `model.yaml`."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from cabinbench.core.settings import LOWER_CASE, Settings

MAX_CLIP_PIXELS = 64_000_000


class ClipShape(Settings):
    """The `clip` section: the size of a clip, and how it is cut from a video."""

    frames: int = Field(ge=1, le=1024, description="the frames in a clip, from 1 to 1024")
    height: int = Field(ge=1, le=4096, description="the model's height in pixels, up to 4096")
    width: int = Field(ge=1, le=4096, description="the model's width in pixels, up to 4096")
    seconds: float | None = Field(
        default=None, ge=0.01, le=3600, description="the seconds a clip spans, such as 2.0"
    )
    fit: Annotated[Literal["crop", "stretch"], LOWER_CASE] = Field(
        default="crop", description="crop or stretch"
    )
    resize: Annotated[Literal["area", "bilinear"], LOWER_CASE] = Field(
        default="area", description="area or bilinear"
    )

    @model_validator(mode="after")
    def _within_limit(self) -> "ClipShape":
        if self.frames * self.height * self.width > MAX_CLIP_PIXELS:
            raise ValueError(f"frames x height x width is over the limit of {MAX_CLIP_PIXELS:,}")
        if self.seconds is not None and self.frames / self.seconds > 1000:
            raise ValueError("frames / seconds is over the limit of 1000 frames a second")
        return self

    @property
    def dims(self) -> tuple[int, int, int, int]:
        return (self.frames, self.height, self.width, 3)
