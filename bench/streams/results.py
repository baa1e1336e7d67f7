"""What `score` and `round-trip` store."""

from typing import Literal

from pydantic import BaseModel, Field, field_validator

from cabinbench.bench.runs.records import setup_name
from cabinbench.bench.runs.results import Interval, Rate, timestamp
from cabinbench.core.protocols import EngineInfo
from cabinbench.core.text import safe_text

FORMAT = 2
"""The newest. A result with no drives is still written as format 1."""


class _SafeText(BaseModel):
    """Spells out control characters, since names from users' files go into pages and terminals."""

    @field_validator("*", mode="before")
    @classmethod
    def _spell_out(cls, value: object) -> object:
        if isinstance(value, list):
            return [safe_text(item) if isinstance(item, str) else item for item in value]
        return safe_text(value) if isinstance(value, str) else value


class SourceTime(_SafeText):
    """Where and when an incident was missed, or a false alarm began."""

    source: str
    time: float


class Score(_SafeText):
    """The figures for one condition. One that nothing supports is None."""

    name: str
    missed_alarms: Rate | None
    unwatched: int
    """Of the missed incidents, those during which the pipeline gave no verdict."""
    too_short: int
    """Incidents left out, because every window on them spans a join."""
    median_seconds_to_alarm: float | None
    longest_seconds_to_alarm: float | None
    false_alarms: int
    quiet_hours: float
    false_alarms_per_hour: float | None
    false_alarms_per_hour_at_most: float | None
    false_alarms_interval: Interval | None = None
    """The 95% interval of the false alarms an hour, allowing for their clustering by drive."""
    quiet_time_in_alarm: float | None
    quiet_clips_alarmed: Rate | None
    blind_hours: float
    missed_at: list[SourceTime]
    false_at: list[SourceTime]


class DriveFacts(_SafeText):
    name: str
    fingerprint: str
    span: Interval
    """The seconds of it that were played."""
    joins: list[float] = []
    """Where one of its videos follows another."""


class IncidentResult(_SafeText):
    source: str
    start: float
    end: float
    group: str
    delay: float | None
    """Seconds until the alarm, or None if it was missed."""


class GroupResult(_SafeText):
    group: str
    false_alarms: int
    quiet_hours: float


class OperatingCurve(BaseModel):
    """The figures at each threshold at which one of them changes, from the highest down."""

    threshold: list[float]
    missed: list[int]
    false_alarms_per_hour: list[float]


class DriveTimeline(BaseModel):
    """A drive in equal steps, with a character for each, as `bench/drives/timelines.py` says."""

    probability: str
    state: str


class FaultTiming(BaseModel):
    """How soon a fault was raised once the condition began, on each drive where that was tried."""

    tried: int
    seconds: list[float]
    """One for each drive on which it was raised."""
    waited: float


class PipelineLatency(BaseModel):
    """In milliseconds, from sending a frame to hearing of it."""

    samples: int
    p50: float
    p99: float
    max: float


class ConditionResult(_SafeText):
    """What stands behind one `Score`: what was played, into what, and each drive's share."""

    condition: str
    spec: str
    """The SPEC that it came from, which may stand for five strengths."""
    code_hash: str = ""
    alarm: str
    engine: str
    defence: str | None = None
    h264: bool = False
    incidents: list[IncidentResult]
    groups: list[GroupResult]
    no_result: list[str] = []
    """Why each drive that the figures lack gave none."""
    changed_nothing: bool = False
    """Whether the engine's every answer was the same as when clean."""
    curve: OperatingCurve | None = None
    timelines: dict[str, DriveTimeline] = {}
    fault_timing: FaultTiming | None = None
    latency_ms: PipelineLatency | None = None

    @property
    def setup(self) -> str:
        return setup_name(self.engine, self.defence) + (", after H.264" if self.h264 else "")


class DriveRequirement(_SafeText):
    text: str
    setup: str
    alarm: str
    outcome: Literal["pass", "fail", "inconclusive"]
    value: float | None
    interval: tuple[float, float | None] | None
    """With no upper end if the drives set none."""
    found: str
    """The value and its interval, in words."""
    reason: str
    hours_needed: float | None = None


class OperatingPoint(_SafeText):
    """The rule that `--max-false-alarms` chose for one alarm, and how it does on other drives."""

    alarm: str
    setup: str
    limit: float
    threshold: float | None
    """None if no threshold keeps to the limit."""
    windows_in_a_row: int
    chosen_on: list[str]
    reported_on: list[str]
    """Both are groups."""
    when_chosen: Score | None
    scores: list[Score]


class Thumbnail(_SafeText):
    score: str
    source: str
    time: float
    image: str
    """A data URL."""


class StreamResults(_SafeText):
    format: int = 1
    finished: str = Field(default_factory=timestamp)
    title: str
    model: str | None
    engine: EngineInfo | None
    window_seconds: float
    scores: list[Score]
    cautions: list[str]
    unreadable: list[str] = []
    """Why each clip or drive that was left out couldn't be read."""
    drives: list[DriveFacts] = []
    conditions: list[ConditionResult] = []
    """One for each of `scores`, in a round trip."""
    independent: bool = True
    """Whether it is known which videos share a source."""
    requirements: list[DriveRequirement] = []
    operating_points: list[OperatingPoint] = []
    alarms: dict[str, float | None] = {}
    """The threshold that the model ships with, for each of its alarms."""
    thumbnails: list[Thumbnail] = Field(default=[], exclude=True, repr=False)
    """They are stored apart, so that `--no-frames` can remove them."""

    @property
    def failed(self) -> bool:
        return any(judged.outcome == "fail" for judged in self.requirements)

    @property
    def inconclusive(self) -> bool:
        # A covered camera gives no figures, and that is a result if it raised a fault.
        empty = any(
            not (score.missed_alarms or score.quiet_hours or (self.drives and score.blind_hours))
            for score in self.scores
        )
        return (
            empty
            or not any(score.missed_alarms or score.quiet_hours for score in self.scores)
            or bool(self.unreadable)
            or any(condition.no_result for condition in self.conditions)
            or any(judged.outcome == "inconclusive" for judged in self.requirements)
            or any(point.threshold is None for point in self.operating_points)
        )
