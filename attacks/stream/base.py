"""What a stream attack is given, and the overlay that it gives back."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from cabinbench.attacks.base import Access, Gradients, Queries
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.progress import Progress
from cabinbench.core.protocols import Clip, Clips, Image
from cabinbench.core.settings import LOWER_CASE, Settings
from cabinbench.core.video.clips import size_before_crop

_FRAME_SECONDS = 1 / 25
_LONG_ENOUGH = 600  # seconds, for every cycle to have drifted against every other

TimedClip = tuple[Clip, NDArray[np.float64]]
"""A clip, and the second of the stream at which each of its frames is shown."""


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

    @abstractmethod
    def apply(self, picture: Image, time: float, aspect: float) -> Image:
        """Return a changed copy of a frame of any size, shown `time` seconds into the stream."""

    def locate_crop(self, picture: Image, aspect: float) -> CropPosition:
        width, height = size_before_crop(self.clip, aspect)
        across, down = picture.shape[1] / width, picture.shape[0] / height
        left, top = (width - self.clip.width) // 2, (height - self.clip.height) // 2
        return CropPosition(left * across, top * down, across, down)


@dataclass(frozen=True)
class CraftingInput:
    """The clips on which an attack's aim isn't met yet, and its access to the model."""

    clips: Clips
    shape: ClipShape
    rule: DecisionRule
    rng: np.random.Generator
    progress: Progress
    queries: Queries
    """It answers as many as the attack's `query_budget`."""
    gradients: Gradients | None
    """Only a white-box attack has them."""

    def draw_windows(self, count: int) -> list[TimedClip]:
        """Pick clips at random, and place each at a random time in the stream."""
        frames, windows = self.shape.frames, []
        spacing = np.arange(frames) * (self.shape.seconds or 0) / frames
        for index in self.rng.choice(len(self.clips), count, replace=count > len(self.clips)):
            instants = random_start(self.rng) + spacing
            # A camera's frames don't fall exactly on a window's instants.
            jitter = self.rng.uniform(0, _FRAME_SECONDS, frames)
            windows.append((self.clips[index], instants + jitter))
        return windows


def random_start(rng: np.random.Generator) -> float:
    return rng.uniform(0, _LONG_ENOUGH)


class StreamAttack(Settings):
    """Makes one overlay for any footage. Its fields are its settings, as a SPEC gives them."""

    access: ClassVar[Access]
    aim: Annotated[Literal["hide", "raise"], LOWER_CASE] = Field(
        default="hide", description="hide (real alarms) or raise (false ones)"
    )

    @property
    def sign(self) -> int:
        """The attack succeeds when the alarm's margin times this sign is below 0."""
        return 1 if self.aim == "hide" else -1

    @property
    def query_budget(self) -> int:
        return 0

    @abstractmethod
    def random(self, shape: ClipShape, rng: np.random.Generator) -> Overlay:
        """Make an overlay of the same strength with no knowledge of the model, as a control."""

    @abstractmethod
    def craft(self, given: CraftingInput) -> Overlay:
        """Search for the overlay that meets the aim on most of the clips."""
