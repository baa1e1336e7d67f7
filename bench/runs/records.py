"""The lines of a run's `clips.jsonl`."""

from posixpath import normpath
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, field_serializer, model_validator
from typing_extensions import Self

Status = Literal[
    "correct",
    "wrong",
    "fooled",
    "held",
    "already_wrong",
    "is_target",
    "unreadable",
    "engine_failed",
    "attack_failed",
    "rejected",
    "not_crafted",
]


def setup_name(engine: str, defence: str | None, alarm: str | None = None) -> str:
    return engine + (f" behind {defence}" if defence else "") + (f" for {alarm}" if alarm else "")


def unless_empty(default: Any = None) -> Any:
    """A key that is left out where it says nothing, so that most runs are stored without it."""
    return Field(default=default, exclude_if=lambda value: value == default)


class ConditionKey(NamedTuple):
    """Where a clip is judged: under which attack, on which engine, behind which defence."""

    condition: str
    engine: str
    defence: str | None
    alarm: str | None = None
    """Where the model has several: which one. Each is judged as a detector of its own."""

    @property
    def setup(self) -> str:
        return setup_name(self.engine, self.defence, self.alarm)


class Trial(BaseModel):
    """One value of a sweep, on one clip."""

    value: float
    status: Status
    predicted: str

    @classmethod
    def of(cls, value: float, verdict: "Verdict") -> "Trial":
        return cls(value=value, status=verdict.status, predicted=str(verdict.predicted))


class Verdict(BaseModel):
    """What became of one clip under one condition. It was scored if it has a prediction."""

    model_config = ConfigDict(frozen=True)

    status: Status
    reason: str | None = None
    predicted: str | None = None
    logits: list[float] | None = None
    alarm_probability: float | None = None
    fools_source: bool | None = None
    layout: list[list[int]] | None = None
    text: str | None = None
    queries: int | None = None
    queries_spent: int | None = None
    occluded_area: float | None = None
    salient_area: float | None = None
    largest_change: int | None = None
    l2_change: float | None = None
    trials: list[Trial] | None = None
    chosen: float | None = None
    """The value of the trial that the other fields describe."""
    smallest_eps: float | None = None
    fooled_by_replay: bool | None = None
    saved: str | None = None
    original: str | None = None
    start: float | None = None
    """For a long video: where the window begins that the other fields describe."""
    windows: list["Verdict"] | None = None
    """For a long video: each window's verdict, or under an attack, each that it tried."""

    @field_serializer("windows")
    def _without_nulls(self, windows: list["Verdict"] | None) -> list[Any] | None:
        return windows and [window.model_dump(exclude_none=True) for window in windows]

    def window_at(self, start: float | None) -> "Verdict | None":
        """The window that begins there. With None, it is this verdict itself."""
        if start is None:
            return self
        return next((window for window in self.windows or () if window.start == start), None)

    def at(self, value: float) -> Self:
        """At one value of a sweep. A value that wasn't tried has the next lower one's outcome."""
        if not self.trials:
            return self
        trial = [trial for trial in self.trials if trial.value <= value][-1]
        return self.model_copy(update={"status": trial.status, "predicted": trial.predicted})

    def without_frames(self) -> Self:
        windows = self.windows and [window.without_frames() for window in self.windows]
        return self.model_copy(update={"saved": None, "original": None, "windows": windows})


class _ClipAndCondition(BaseModel):
    """A class of its own, so that these keys come first in each line."""

    id: str
    path: str
    label: str
    """The right verdict. For one of several alarms it is `fight` or `no fight`."""
    labels: tuple[str, ...] | None = unless_empty()
    """All the clip's labels, if `label` doesn't tell them."""
    group: str
    grouped: bool = False
    """Whether the clip list said which source the clip is from."""
    split: str
    file_hash: str
    seconds: float | None = None
    """The length of the video, or of the part that the clip list names."""
    clip_seconds: float | None = unless_empty()
    """The length of one clip of it, if the model has a stride."""
    columns: dict[str, str] = unless_empty({})
    """The other cells of its row in the clip list."""
    condition: str
    defence: str | None = None
    engine: str
    alarm: str | None = unless_empty()


class ClipRecord(Verdict, _ClipAndCondition):
    """A line of `clips.jsonl`: a verdict, and the clip and the condition that it is of."""

    source_logits: list[float] | None = None
    """For a clean clip: the PyTorch model's answer."""

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, data: Any) -> Any:
        """There, a clip with no group had its path as one."""
        if isinstance(data, dict) and "grouped" not in data:
            name = normpath(str(data.get("path")).replace("\\", "/"))
            return data | {"grouped": data.get("group") != name}
        return data

    @property
    def key(self) -> ConditionKey:
        return ConditionKey(self.condition, self.engine, self.defence, self.alarm)

    @property
    def all_labels(self) -> tuple[str, ...]:
        return (self.label,) if self.labels is None else self.labels
