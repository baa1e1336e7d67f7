"""What a back end's profiler tells, in one form for all back ends."""

from dataclasses import dataclass, field
from statistics import median

from cabinbench.runtime.backends.timing import Calls, CallTimer

WARM_UP_CALLS, TURNS = 3, 10
_CALLS_A_TURN, _SECONDS_A_TURN = 10, 0.2


@dataclass(frozen=True)
class ProfiledLayer:
    name: str
    operator: str
    """The back end's own word for what it is."""
    nodes: list[str]
    precision: str
    times: list[float]
    """In each call."""

    @property
    def ms(self) -> float:
        return median(self.times)


@dataclass(frozen=True)
class Profile:
    layers: list[ProfiledLayer]
    unprofiled_ms: list[float]
    profiled_ms: list[float]
    cautions: list[str] = field(default_factory=list)


def take_turn(timer: CallTimer) -> Calls:
    return timer.time(_CALLS_A_TURN, {_SECONDS_A_TURN: 1})
