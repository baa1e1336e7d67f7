"""What `bench` stores, and what `compare` finds. Times are in milliseconds."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from cabinbench.core.model.description import ModelCard
from cabinbench.core.protocols import EngineInfo
from cabinbench.device_profiles.host import Host
from cabinbench.device_profiles.profiles import Camera, Profile
from cabinbench.runtime.backends.timing import Calls

FORMAT = 3
"""From 2 on, a Jetson's result has its clocks, and its memory includes the GPU's. From 3 on, the
camera's latencies start at the newest frame used, and the card may have more keys. A result is
written in the lowest format that describes it.
"""
GateOutcome = Literal["pass", "fail", "inconclusive"]


class Percentile(BaseModel):
    """An estimate and its bounds. Each bound holds with 99% confidence."""

    value: float
    low: float
    high: float


class LatencyPercentiles(BaseModel):
    """The percentiles of some times. One that has too few samples for an upper bound is None."""

    samples: int
    p50: Percentile | None
    p90: Percentile | None
    p99: Percentile | None
    max: float


class ProcessSample(BaseModel):
    """What one fresh process measured. `compare` counts each as one sample."""

    cold_start: float
    """The time from starting the process until its engine was loaded and checked."""
    warm_up: list[float]
    calls: Calls
    peak_memory_mb: float | None


def call_times(samples: Sequence[ProcessSample]) -> list[list[float]]:
    return [sample.calls.total for sample in samples]


class SingleClipFigures(BaseModel):
    latency: LatencyPercentiles
    stages: dict[str, LatencyPercentiles]
    blocks: list[ProcessSample]
    pace_ms: list[float] = []
    """The time of some fixed work before each block, and after the last."""


class BatchFigures(BaseModel):
    batch: int
    clips_per_second: float
    latency: LatencyPercentiles
    calls: list[float]


class TimedWindow(BaseModel):
    time: float
    """Seconds into the stream."""
    latency: float | None
    """The time from when its newest frame was due to its verdict, or None if it got no verdict."""


class SensorReading(BaseModel):
    time: float
    watts: float | None = None
    celsius: float | None = None
    throttled: bool | None = None
    gpu_mhz: int | None = None


class CameraSamples(BaseModel):
    """The raw measurements of the camera scenario."""

    camera: Camera
    rate: float
    windows: list[TimedWindow]
    stages: dict[str, list[float]]
    readings: list[SensorReading]
    overcurrent_events: int | None
    peak_memory_mb: float | None
    unseen_memory_mb: float = 0
    """By how much the real peak could be higher."""
    other_programs: dict[str, float]


class CameraFigures(BaseModel):
    """The camera scenario's figures. If the temperature settled, they count from `steady_from`."""

    steady_from: float | None
    windows: int
    dropped: int
    deadline_ms: float
    deadline_misses: int
    latency: LatencyPercentiles | None
    stages: dict[str, LatencyPercentiles]
    watts: Percentile | None
    joules_per_verdict: float | None
    peak_celsius: float | None
    throttled_share: float | None
    raw: CameraSamples


class Gate(BaseModel):
    """One figure held against its limit."""

    name: str
    outcome: GateOutcome
    detail: str
    value: float | None = None
    interval: tuple[float, float] | None = None
    limit: float | None = None

    def make_inconclusive(self, reason: str) -> None:
        self.outcome, self.detail = "inconclusive", f"{self.detail} {reason}"


def outcome_of(gates: list[Gate]) -> GateOutcome:
    outcomes = {gate.outcome for gate in gates}
    return "fail" if "fail" in outcomes else "pass" if outcomes == {"pass"} else "inconclusive"


class BenchResult(BaseModel):
    """What `bench` returns and stores."""

    format: int = FORMAT
    finished: str
    label: str | None = None
    """What the user called it, or else the branch or tag."""
    commit: str | None = None
    model: ModelCard
    engine: EngineInfo
    variant: str | None = None
    host: Host
    profile: Profile
    versions: dict[str, str]
    clips: str
    """What it was timed on, in words."""
    cautions: list[str]
    single: SingleClipFigures | None
    camera: CameraFigures | None
    throughput: list[BatchFigures]
    layer_ms: dict[str, float] | None = None
    """Each layer's time, so that `compare` can name those that got slower."""
    budgets: list[Gate]
    not_judged: list[str] = []
    """The budgets that need the camera scenario, where it was left out on purpose."""

    @property
    def outcome(self) -> GateOutcome | None:
        """It is None if no budget was judged."""
        return outcome_of(self.budgets) if self.budgets else None

    @property
    def counts_from_newest_frame(self) -> bool:
        """Before, the camera's latencies started at a window's end, and left out a wait."""
        return self.format >= 3

    @property
    def misses_gpu_memory(self) -> bool:
        return self.format == 1 and self.host.is_jetson_gpu(self.engine.device)


class CompareResult(BaseModel):
    """What `compare` returns."""

    baseline: str
    candidate: str
    method: str
    gates: list[Gate]
    slowdowns: list[str] = []
    """If it failed on time, a sentence for each layer that got slower."""

    @property
    def outcome(self) -> GateOutcome:
        return outcome_of(self.gates)
