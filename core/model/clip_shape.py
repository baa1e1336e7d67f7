"""The `clip` section of `model.yaml`."""

from fractions import Fraction
from typing import Annotated, Literal, get_args

from pydantic import Field, model_validator

from cabinbench.core.resizing import Resize
from cabinbench.core.settings import LOWER_CASE, Settings, optional_key

MAX_CLIP_PIXELS = 64_000_000

Fit = Literal["crop", "stretch", "letterbox"]
Rounding = Literal["opencv", "mmcv", "torchvision", "transformers", "pytorchvideo"]
Side = Annotated[int, Field(ge=1, le=4096)]


class ClipShape(Settings):
    """The `clip` section: the size of a clip, and how it is cut from a video."""

    frames: int = Field(ge=1, le=1024, description="the frames in a clip, from 1 to 1024")
    height: Side = Field(description="the model's height in pixels, up to 4096")
    width: Side = Field(description="the model's width in pixels, up to 4096")
    seconds: float | None = Field(
        default=None, ge=0.01, le=3600, description="the seconds a clip spans, such as 2.0"
    )
    stride: Annotated[int, Field(ge=1, le=1000)] | None = optional_key(
        "a whole number from 1 to 1000, such as 4 for every 4th frame"
    )
    fit: Annotated[Fit, LOWER_CASE] = Field(
        default="crop", description="crop, stretch or letterbox"
    )
    short_side: Side | None = optional_key("the short side's pixels before the crop, such as 256")
    scale_to: tuple[Side, Side] | None = optional_key(
        "the height and width before the crop, such as [128, 171]"
    )
    pad: Annotated[int, Field(ge=0, le=255)] | None = optional_key(
        "the grey level of a letterbox's bars, from 0 to 255"
    )
    resize: Annotated[Resize, LOWER_CASE] = Field(
        default="area", description=f"one of {', '.join(get_args(Resize))}"
    )
    rounding: Annotated[Rounding | None, LOWER_CASE] = optional_key(
        f"one of {', '.join(get_args(Rounding))}"
    )

    @model_validator(mode="after")
    def _within_limit(self) -> "ClipShape":
        if self.frames * self.height * self.width > MAX_CLIP_PIXELS:
            raise ValueError(f"frames x height x width is over the limit of {MAX_CLIP_PIXELS:,}")
        if self.seconds is not None and self.frames / self.seconds > 1000:
            raise ValueError("frames / seconds is over the limit of 1000 frames a second")
        return self

    @model_validator(mode="after")
    def _keys_agree(self) -> "ClipShape":
        for one, other in ("seconds", "stride"), ("short_side", "scale_to"):
            if getattr(self, one) and getattr(self, other):
                raise ValueError(f"give '{one}' or '{other}', not both")
        for key, fit in ("short_side", "crop"), ("scale_to", "crop"), ("pad", "letterbox"):
            if getattr(self, key) is not None and self.fit != fit:
                raise ValueError(f"'{key}' goes with 'fit: {fit}' only; remove one of them")
        if self.short_side and self.short_side < (side := min(self.height, self.width)):
            raise ValueError(f"short_side is the size before the crop; give {side} or more")
        if self.scale_to and (self.scale_to[0] < self.height or self.scale_to[1] < self.width):
            least = [self.height, self.width]
            raise ValueError(f"scale_to is the size before the crop; give {least} or more")
        return self

    @property
    def dims(self) -> tuple[int, int, int, int]:
        return (self.frames, self.height, self.width, 3)

    @property
    def has_length(self) -> bool:
        """Whether a clip is a window of a set length. If not, it is spread over a whole video."""
        return bool(self.seconds or self.stride)

    def seconds_at(self, fps: float | Fraction) -> Fraction | None:
        """How long a clip lasts in footage of this frame rate. None if it has no set length."""
        if self.stride:
            return self.frames * self.stride / Fraction(str(fps))
        return Fraction(str(self.seconds)) if self.seconds else None

    def at_rate(self, fps: float | Fraction) -> "ClipShape":
        """The same clip in footage of this frame rate, with `seconds` in place of `stride`."""
        if not self.stride:
            return self
        seconds = self.frames * self.stride / float(fps)
        return self.model_copy(update={"seconds": seconds, "stride": None})

    def in_words(self) -> str:
        """Such as "8 frames of 112 x 112 over 2 s, crop, area scaling"."""
        timing = f" over {self.seconds:g} s" if self.seconds else ""
        timing += f" at a stride of {self.stride}" if self.stride else ""
        fit = self.fit + (f" from a short side of {self.short_side}" if self.short_side else "")
        fit += f" from {self.scale_to[1]} x {self.scale_to[0]}" if self.scale_to else ""
        size = f"{self.frames} frames of {self.width} x {self.height}"
        return f"{size}{timing}, {fit}, {self.resize} scaling"
