"""What a stream attack is given, and the overlay that it gives back."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from cabinbench.attacks.base import Access, Gradients, Queries
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.model.placement import place
from cabinbench.core.progress import Progress
from cabinbench.core.protocols import Clip, Clips, Image, Logits
from cabinbench.core.settings import LOWER_CASE, Settings, optional_key

_FRAME_SECONDS = 1 / 25
_LONG_ENOUGH = 600  # seconds, for every cycle to have drifted against every other

Region = tuple[slice, slice]
"""Rows and columns."""


class TimedClip(NamedTuple):
    clip: Clip
    times: NDArray[np.float64]
    """The second of the stream at which each frame is shown."""
    filled: Region
    """The part that shows the camera's frame. No attack reaches a letterbox's bars."""


class CropPosition(NamedTuple):
    """Where the model's picture lies in a camera's frame, in the frame's pixels."""

    left: float
    top: float
    across: float
    """How many of the frame's pixels are as wide as one of the model's."""
    down: float


class Overlay(BaseModel):
    """A change to each frame that depends only on the time. It is kept at the model's scale."""

    clip: ClipShape

    @property
    @abstractmethod
    def is_grey(self) -> bool:
        """Whether it treats the three channels alike."""

    @abstractmethod
    def draw(self, picture: Image, time: float, crop: CropPosition) -> Image:
        """Return a changed copy of a frame in which the model's picture lies at `crop`."""

    def apply(self, picture: Image, time: float, aspect: float) -> Image:
        """Return a changed copy of a frame of any size, shown `time` seconds into the stream."""
        width, height, left, top = place(self.clip, aspect)
        across, down = picture.shape[1] / width, picture.shape[0] / height
        return self.draw(picture, time, CropPosition(left * across, top * down, across, down))

    def apply_to_clip(self, window: TimedClip) -> Clip:
        """Return a changed copy of a clip that is cut and scaled already."""
        changed, whole = window.clip.copy(), CropPosition(0, 0, 1, 1)
        for frame, time in zip(changed, window.times, strict=True):
            frame[window.filled] = self.draw(frame, time, whole)[window.filled]
        return changed


@dataclass(frozen=True)
class CraftingInput:
    """The clips on which an attack's aim isn't met yet, and its access to the model."""

    clips: Clips
    filled: Sequence[Region]
    """For each clip, the part that isn't a letterbox's bars."""
    shape: ClipShape
    """It has `seconds`, even for a model that counts frames by `stride`."""
    rule: DecisionRule
    """Of the one alarm that is attacked."""
    rng: np.random.Generator
    progress: Progress
    queries: Queries
    """It answers as many as the attack's `query_budget`."""
    gradients: Gradients | None
    """Only a white-box attack has them."""
    grey: bool = False
    """The model is grey, so the overlay must be too."""

    def draw_windows(self, count: int) -> list[TimedClip]:
        """Pick clips at random, and place each at a random time in the stream."""
        frames, windows = self.shape.frames, []
        spacing = np.arange(frames) * (self.shape.seconds or 0) / frames
        for index in self.rng.choice(len(self.clips), count, replace=count > len(self.clips)):
            instants = random_start(self.rng) + spacing
            # A camera's frames don't fall exactly on a window's instants.
            jitter = self.rng.uniform(0, _FRAME_SECONDS, frames)
            windows.append(TimedClip(self.clips[index], instants + jitter, self.filled[index]))
        return windows


def random_start(rng: np.random.Generator) -> float:
    return rng.uniform(0, _LONG_ENOUGH)


class StreamAttack(Settings):
    """Makes one overlay for any footage. Its fields are its settings, as a SPEC gives them."""

    access: ClassVar[Access]
    aim: Annotated[Literal["hide", "raise"], LOWER_CASE] = Field(
        default="hide", description="hide (real alarms) or raise (false ones)"
    )
    alarm: str | None = optional_key("the label of one of the model's alarms")

    @property
    def sign(self) -> int:
        """The attack succeeds when the alarm's margin times this sign is below 0."""
        return 1 if self.aim == "hide" else -1

    @property
    def query_budget(self) -> int:
        return 0

    def loss(self, logits: Logits, rule: DecisionRule) -> float:
        """It nears 0 as these logits pass the line, so that clips well past it count for less."""
        assert rule.alarm is not None
        return float(np.logaddexp(0, self.sign * rule.margin(logits, rule.alarm)))

    @abstractmethod
    def random(self, shape: ClipShape, rng: np.random.Generator) -> Overlay:
        """Make an overlay of the same strength with no knowledge of the model, as a control."""

    @abstractmethod
    def craft(self, given: CraftingInput) -> Overlay:
        """Search for the overlay that meets the aim on most of the clips."""
