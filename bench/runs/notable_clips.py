"""The clips that `results.json` singles out: the worst ones, and those that a precision flips."""

from typing import Literal

from pydantic import BaseModel


class NotableClip(BaseModel):
    id: str
    path: str
    label: str
    alarm: str | None = None
    """Where the model has several: the one that this is about."""
    start: float | None = None
    """For a long video: where the window that decided it begins."""

    @property
    def key(self) -> str:
        """Its name among a run's stills."""
        return self.id if self.start is None else f"{self.id} from {self.start:g} s"


class WrongClip(NotableClip):
    """A clip that is wrong with no attack."""

    engine: str
    predicted: str
    alarm_probability: float | None
    margin: float
    """By how many logits it is from the right verdict."""


class FooledClip(NotableClip):
    """A clip that is right with no attack, and what it takes to make it wrong."""

    engine: str
    fooled_by: list[str]
    attacks_tried: int
    smallest_eps: float | None
    """The smallest L-infinity budget that fooled it, in grey levels."""
    fewest_queries: int | None
    margin: float
    """By how many logits it is right when clean."""


class WorstClips(BaseModel):
    """Each list has the worst first, for one alarm after another."""

    wrong: list[WrongClip] = []
    fooled: list[FooledClip] = []


Effect = Literal["missed alarm", "false alarm", "now wrong", "now right", "wrong either way"]


class Flip(NotableClip):
    """A clean clip whose verdict is `before` on the reference, and `after` on the engine."""

    engine: str
    reference: str
    """The run's most precise engine, or for that engine itself, the PyTorch model."""
    before: str
    after: str
    probability_before: float | None
    probability_after: float | None
    effect: Effect
