"""What `score` and `round-trip` store."""

from pydantic import BaseModel, Field, field_validator

from cabinbench.bench.runs.results import Rate, timestamp
from cabinbench.core.protocols import EngineInfo
from cabinbench.core.text import safe_text

FORMAT = 1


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
    quiet_time_in_alarm: float | None
    quiet_clips_alarmed: Rate | None
    blind_hours: float
    missed_at: list[SourceTime]
    false_at: list[SourceTime]


class StreamResults(_SafeText):
    format: int = FORMAT
    finished: str = Field(default_factory=timestamp)
    title: str
    model: str | None
    engine: EngineInfo | None
    window_seconds: float
    scores: list[Score]
    cautions: list[str]
    unreadable: list[str] = []
    """Why each clip that was left out couldn't be read."""

    @property
    def inconclusive(self) -> bool:
        empty = any(not (score.missed_alarms or score.quiet_hours) for score in self.scores)
        return empty or bool(self.unreadable)
