"""What `bench` stores, and what `compare` finds. Times are in milliseconds."""

from typing import Literal

from pydantic import BaseModel

from cabinbench.core.model.description import ModelCard
from cabinbench.core.protocols import EngineInfo
from cabinbench.device_profiles.host import Host
from cabinbench.device_profiles.profiles import Camera, Profile

FORMAT = 2
"""From 2 on, a Jetson's result has its clocks, and its memory includes the GPU's. Other machines'
results haven't changed, and are still written as format 1.
"""
Outcome = Literal["pass", "fail", "inconclusive"]
Scenario = Literal["single", "camera", "throughput"]


class Percentile(BaseModel):
    """Each bound holds with 99% confidence."""

    value: float
    low: float
    high: float


class Spread(BaseModel):
    """A percentile that the samples can't bound is None."""

    samples: int
    p50: Percentile | None
    p90: Percentile | None
    p99: Percentile | None
    max: float


class Calls(BaseModel):
    total: list[float] = []
    stages: dict[str, list[float]] = {}

    def extend(self, more: "Calls") -> None:
        self.total += more.total
        for stage, times in more.stages.items():
            self.stages.setdefault(stage, []).extend(times)


class Block(BaseModel):
    """One fresh process."""

    cold_start: float
    """From starting it until its engine was loaded and checked."""
    warm_up: list[float]
    calls: Calls
    peak_memory_mb: float | None


class Single(BaseModel):
    latency: Spread
    stages: dict[str, Spread]
    blocks: list[Block]


class Batched(BaseModel):
    batch: int
    clips_per_second: float
    latency: Spread
    calls: list[float]


class Window(BaseModel):
    time: float
    """Seconds into the stream."""
    latency: float | None
    """From when its last frame was due. None if it got no verdict."""


class Reading(BaseModel):
    time: float
    watts: float | None = None
    celsius: float | None = None
    throttled: bool | None = None
    gpu_mhz: int | None = None


class Watched(BaseModel):
    """What was observed of the real loop."""

    camera: Camera
    rate: float
    windows: list[Window]
    stages: dict[str, list[float]]
    readings: list[Reading]
    overcurrent_events: int | None
    peak_memory_mb: float | None
    unseen_memory_mb: float = 0
    """By how much the real peak could be higher."""
    other_programs: dict[str, float]


class CameraFigures(BaseModel):
    """From `steady_from` on, where there is one."""

    steady_from: float | None
    windows: int
    dropped: int
    deadline_ms: float
    deadline_misses: int
    latency: Spread | None
    stages: dict[str, Spread]
    watts: Percentile | None
    joules_per_verdict: float | None
    peak_celsius: float | None
    throttled_share: float | None
    raw: Watched


class Gate(BaseModel):
    name: str
    outcome: Outcome
    detail: str
    value: float | None = None
    interval: tuple[float, float] | None = None
    limit: float | None = None


def outcome_of(gates: list[Gate]) -> Outcome:
    outcomes = {gate.outcome for gate in gates}
    return "fail" if "fail" in outcomes else "pass" if outcomes == {"pass"} else "inconclusive"


class BenchResult(BaseModel):
    format: int = FORMAT
    finished: str
    model: ModelCard
    engine: EngineInfo
    variant: str | None = None
    host: Host
    profile: Profile
    versions: dict[str, str]
    clips: str
    """What it was timed on, in words."""
    cautions: list[str]
    single: Single | None
    camera: CameraFigures | None
    throughput: list[Batched]
    budgets: list[Gate]
    not_judged: list[str] = []
    """The budgets that need the camera scenario, where it was left out on purpose."""

    @property
    def outcome(self) -> Outcome | None:
        """None where no budget was judged."""
        return outcome_of(self.budgets) if self.budgets else None


class Compared(BaseModel):
    baseline: str
    candidate: str
    method: str
    gates: list[Gate]

    @property
    def outcome(self) -> Outcome:
        return outcome_of(self.gates)
