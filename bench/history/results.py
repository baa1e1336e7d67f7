"""What `history` finds."""

from dataclasses import dataclass
from typing import Literal

from cabinbench.bench.timing.results import Gate, GateOutcome, outcome_of


@dataclass(frozen=True)
class Origin:
    """The bench result or the run that a measurement comes from."""

    path: str
    finished: str
    label: str | None = None
    commit: str | None = None

    def __str__(self) -> str:
        known = ", ".join(filter(None, (self.label, (self.commit or "")[:8])))
        return f"{self.path} ({known})" if known else self.path


@dataclass(frozen=True)
class FoundChange:
    """A step or a creep, and the level of the figure on either side of it."""

    kind: Literal["step", "creep"]
    began: Origin
    before: float
    after: float
    description: str


@dataclass(frozen=True)
class FigureHistory:
    """One figure of one series, oldest first. `fitted` is its level without the noise."""

    name: str
    unit: str
    origins: list[Origin]
    values: list[float]
    fitted: list[float]
    changes: list[FoundChange]
    gate: Gate


@dataclass(frozen=True)
class SeriesHistory:
    """Results that can be compared: of one model and engine, on one device in one power mode."""

    name: str
    origins: list[Origin]
    figures: list[FigureHistory]


@dataclass(frozen=True)
class History:
    """What `history` returns."""

    series: list[SeriesHistory]

    @property
    def gates(self) -> list[Gate]:
        return [figure.gate for series in self.series for figure in series.figures]

    @property
    def outcome(self) -> GateOutcome:
        return outcome_of(self.gates)
