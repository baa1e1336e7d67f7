"""What a stream attack is given, and the overlay that it gives back."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from cabinbench.attacks.base import Access, Queries
from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.model.description import ClipShape
from cabinbench.core.progress import Progress
from cabinbench.core.protocols import Clips, Image
from cabinbench.core.settings import LOWER_CASE, Settings
from cabinbench.core.video.clips import size_before_crop

if TYPE_CHECKING:
    from cabinbench.models.network import Network

_FRAME_SECONDS = 1 / 25
_LONG_ENOUGH = 600  # seconds, for every cycle to have drifted against every other


@dataclass(frozen=True)
class View:
    """Where the model's picture lies in a camera's frame, in the frame's pixels."""

    left: float
    top: float
    across: float
    """The frame's pixels to one of the model's."""
    down: float


class Overlay(BaseModel):
    """A change to each frame that depends only on the time. It is kept at the model's scale."""

    clip: ClipShape

    @abstractmethod
    def apply(self, picture: Image, time: float, aspect: float) -> Image: ...

    def view_in(self, picture: Image, aspect: float) -> View:
        width, height = size_before_crop(self.clip, aspect)
        across, down = picture.shape[1] / width, picture.shape[0] / height
        left, top = (width - self.clip.width) // 2, (height - self.clip.height) // 2
        return View(left * across, top * down, across, down)


@dataclass(frozen=True)
class Workshop:
    """Clips on which the aim isn't met yet, with an oracle or a network as access allows."""

    clips: Clips
    shape: ClipShape
    rule: DecisionRule
    rng: np.random.Generator
    progress: Progress
    oracle: Queries | None = None
    network: "Network | None" = None

    def draw(self, count: int) -> list[tuple[int, NDArray[np.float64]]]:
        """Clips' indices, each with the times of its frames in a window at a random alignment."""
        frames = self.shape.frames
        spacing = np.arange(frames) * (self.shape.seconds or 0) / frames
        chosen = self.rng.choice(len(self.clips), count, replace=count > len(self.clips))
        # The frame on screen at an instant appeared a little before it.
        return [
            (
                int(index),
                random_start(self.rng) + spacing + self.rng.uniform(0, _FRAME_SECONDS, frames),
            )
            for index in chosen
        ]


def random_start(rng: np.random.Generator) -> float:
    return rng.uniform(0, _LONG_ENOUGH)


class StreamAttack(Settings):
    """Its fields are its settings, as a SPEC gives them."""

    access: ClassVar[Access]
    aim: Annotated[Literal["hide", "raise"], LOWER_CASE] = Field(
        default="hide", description="hide (real alarms) or raise (false ones)"
    )

    @property
    def sign(self) -> int:
        """Times the alarm's margin, it gives what the attack must bring below 0."""
        return 1 if self.aim == "hide" else -1

    @property
    def query_budget(self) -> int:
        return 0

    @abstractmethod
    def random(self, shape: ClipShape, rng: np.random.Generator) -> Overlay:
        """One of the same size, made with no knowledge of the model."""

    @abstractmethod
    def craft(self, workshop: Workshop) -> Overlay: ...
