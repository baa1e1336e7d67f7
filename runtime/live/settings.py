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
    rate: float = RATE
    """Windows a second."""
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
        return cls(card, options.get("rate", RATE), ignored=ignored, **others)

    def __post_init__(self) -> None:
        if self.card.clip.seconds is None:
            raise InputError(
                f"{self.card.name} has no clip.seconds, which is the length of a live window; "
                "add it to model.yaml"
            )
        if not 0.01 <= self.rate <= 120:
            raise InputError(f"--rate must be from 0.01 to 120 verdicts a second, not {self.rate}")
        check_seconds(self.seconds)
        for fault in self.ignored.difference(PICTURE_FAULTS):
            raise InputError(f"--ignore {fault}: {suggest(fault, PICTURE_FAULTS)}")

    @property
    def window(self) -> Fraction:
        return Fraction(str(self.card.clip.seconds))

    @property
    def step(self) -> Fraction:
        return 1 / Fraction(str(self.rate))

    @property
    def deadline_ms(self) -> float:
        return self.budget_ms or 1000 / self.rate
