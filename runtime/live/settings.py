"""The settings of the real-time loop."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypedDict

from cabinbench.core.errors import InputError, suggest
from cabinbench.core.model.description import ModelCard
from cabinbench.runtime.live.health import PICTURE_FAULTS

RATE = 5.0


class LoopOptions(TypedDict, total=False):
    """The options of `run` and `round-trip` that say how the loop judges windows."""

    rate: float
    ignore: Sequence[str]


def check_seconds(seconds: float | None) -> None:
    if seconds is not None and not 0 < seconds < 1e9:
        raise InputError(f"--seconds must be above 0, not {seconds}")


@dataclass(frozen=True)
class LoopSettings:
    card: ModelCard
    asked_rate: float | None = None
    """Windows a second. By default it is `RATE`, or one for each step of a streaming model."""
    real_time: bool = True
    """If False, files are read as fast as the engine goes, and nothing is dropped."""
    seconds: float | None = None
    budget_ms: float | None = None
    ignored: frozenset[str] = frozenset()
    stalled_after: float = 1.0
    hung_after: float = 2.0
    """Seconds until the engine counts as hung. A source's reader gets three times as long."""

    @classmethod
    def from_options(cls, card: ModelCard, options: LoopOptions, **others: Any) -> "LoopSettings":
        ignored = frozenset(name.strip().lower() for name in options.get("ignore", ()))
        return cls(card, options.get("rate"), ignored=ignored, **others)

    def __post_init__(self) -> None:
        card, rate = self.card, self.asked_rate
        if not card.clip.has_length:
            raise InputError(
                f"{card.name} has no clip.seconds or clip.stride, which give the length of a live "
                "window; add one to model.yaml"
            )
        if rate is not None and not 0.01 <= rate <= 120:
            raise InputError(f"--rate must be from 0.01 to 120 verdicts a second, not {rate}")
        if rate is not None and card.state and card.clip.stride:
            raise InputError(
                f"{card.name} streams and has a clip.stride, so its verdicts follow the camera's "
                "frames; leave out --rate"
            )
        check_seconds(self.seconds)
        for fault in self.ignored.difference(PICTURE_FAULTS):
            raise InputError(f"--ignore {fault}: {suggest(fault, PICTURE_FAULTS)}")

    @property
    def window(self) -> Fraction | None:
        """A window's seconds. With a `clip.stride` they depend on the source, and this is None."""
        seconds = self.card.clip.seconds
        return None if seconds is None else Fraction(str(seconds))

    @property
    def step(self) -> Fraction | None:
        """The seconds between two windows. None for a streaming model with a `clip.stride`."""
        if self.card.state is None:
            return 1 / Fraction(str(self.asked_rate or RATE))
        return self.window and self.window * self.new_frames / self.card.clip.frames

    @property
    def rate(self) -> float:
        """Windows a second, or `RATE` where that depends on the source."""
        return float(1 / self.step) if self.step else RATE

    @property
    def new_frames(self) -> int:
        """The frames that a streaming model takes between two verdicts: as many whole steps as
        still give the rate that was asked for, and at least one.
        """
        assert self.card.state is not None
        frames = self.card.state.frames
        if self.asked_rate is None or self.window is None:
            return frames
        between = self.card.clip.frames / self.window / Fraction(str(self.asked_rate))
        return frames * max(1, between // frames)

    @property
    def deadline_ms(self) -> float:
        return self.budget_ms or 1000 / self.rate
