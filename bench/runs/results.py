"""A run's `results.json`."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from cabinbench.attacks.configurable import UserCode
from cabinbench.bench.runs.notable_clips import Flip, WorstClips
from cabinbench.bench.runs.notebook import html_table
from cabinbench.bench.runs.records import ConditionKey, setup_name, unless_empty
from cabinbench.core.model.bundle import Agreement
from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.model.description import ModelCard
from cabinbench.core.text import number, percent, span
from cabinbench.device_profiles.host import Host
from cabinbench.device_profiles.sampling import DeviceLoad

FORMAT = 3
"""From 3 on, the model may have several alarms or other new keys, a clip may have no label or
several, a requirement may be on a slice, and a comment may have its own text and speed.
"""
PLAIN_FORMAT = 2
"""A run with none of those is still written in this one."""
CLEAN, WORST_CASE = "clean", "worst case"

Interval = tuple[float, float]


def timestamp() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")


class Rate(BaseModel):
    count: int
    of: int
    rate: float
    interval: Interval


def fraction(rate: Rate | None) -> str:
    return f"{rate.count}/{rate.of}" if rate else ""


class Point(BaseModel):
    value: float
    accuracy: Rate
    f1_weighted: float
    f1_interval: Interval
    fooling: Rate | None


class Curve(BaseModel):
    setting: str
    points: list[Point]


class Thresholds(BaseModel):
    """An alarm is raised at a probability of `threshold` or more. The three lists go together."""

    threshold: list[float]
    recall: list[float]
    false_alarms: list[float]
    area: float


class Condition(BaseModel):
    """The figures for `clean` or one attack. One that no clip supports is None."""

    name: str
    defence: str | None = None
    engine: str
    alarm: str | None = unless_empty()
    clips: int
    unscored: dict[str, int]
    correct: int
    accuracy: float | None
    accuracy_interval: Interval | None
    f1_weighted: float | None
    f1_interval: Interval | None
    missed_alarms: Rate | None
    false_alarms: Rate | None
    thresholds: Thresholds | None = None
    unconfirmed: int = unless_empty(0)
    """Clean clips that count as caught, but have fewer windows than `windows_in_a_row`."""

    access: str | None = None
    description: str | None = None
    settings: dict[str, Any] | None = None
    attacked: int | None = None
    fooled: int | None = None
    fooling_rate: float | None = None
    fooling_interval: Interval | None = None
    accuracy_drop: float | None = None
    transfer: Rate | None = None
    """Of the clips that fool the PyTorch model, those that fool this engine."""
    crafted_earlier: bool | None = None
    too_weak: str | None = None
    """Why holding against this attack shows nothing, if it made no real attempt."""
    curve: Curve | None = None
    replayed: Rate | None = None
    """Behind a defence: the fooling rate of clips that were crafted without it."""
    median_l2_change: float | None = None

    mean_queries: float | None = None
    median_queries: float | None = None
    mean_queries_when_fooled: float | None = None
    occluded_area: float | None = None
    salient_area: float | None = None

    slices: list["Slice"] = unless_empty([])

    @property
    def key(self) -> ConditionKey:
        return ConditionKey(self.name, self.engine, self.defence, self.alarm)

    def setting(self, key: str) -> Any:
        return (self.settings or {}).get(key)

    @property
    def fooling(self) -> Rate | None:
        if self.fooling_rate is None or self.fooling_interval is None:
            return None
        count, of = self.fooled or 0, self.attacked or 0
        return Rate(count=count, of=of, rate=self.fooling_rate, interval=self.fooling_interval)

    @property
    def kind(self) -> str:
        """The attack's name, without its settings."""
        return self.name.partition(":")[0].strip().lower().replace("_", "-")

    @property
    def setup(self) -> str:
        return self.key.setup


class Slice(Condition):
    """A condition's figures on the clips that have one value in a column of the clip list."""

    column: str
    value: str


Condition.model_rebuild()


class _OnASetup(BaseModel):
    engine: str
    defence: str | None
    alarm: str | None = unless_empty()

    @property
    def setup(self) -> str:
        return setup_name(self.engine, self.defence, self.alarm)


class WeakSlice(_OnASetup):
    """A slice that is worse than the other clips by more than chance explains."""

    column: str
    value: str
    condition: str
    figure: str
    """`missed alarms` or `false alarms`, or for a model with no alarm, `errors`."""
    rate: Rate
    rest: Rate


class SelfCheck(_OnASetup):
    name: str
    claim: str
    outcome: Literal["passed", "fired", "not_needed"]
    detail: str


class JudgedRequirement(_OnASetup):
    text: str
    outcome: Literal["pass", "fail", "inconclusive"]
    value: float | None
    interval: Interval | None
    reason: str


class Latency(BaseModel):
    p50: float
    p99: float | None
    max: float
    samples: int
    stages: dict[str, float]
    """The median of each stage that the back end times apart."""


class DefenceCost(BaseModel):
    name: str
    description: str
    latency_ms: Latency
    """Of the defence and the engine together."""


class EngineResult(BaseModel):
    name: str
    backend: str
    precision: str
    device: str
    hash: str
    variant: str | None = None
    versions: dict[str, str]
    latency_ms: Latency
    device_load: DeviceLoad | None
    """While the latency was measured."""
    against_source: Agreement | None
    """On this run's clean clips, where the PyTorch model was at hand."""
    calibration_clips_evaluated: int
    cautions: list[str]
    defences: list[DefenceCost] = []


class DataSummary(BaseModel):
    path: str
    split: str | None
    clips: int
    groups: int
    labels: dict[str, int]
    """The clips with each label. One that has several counts for each."""
    splits: dict[str, int]
    generated: bool
    from_run: bool
    missing: int = 0
    """Listed videos that weren't there, and were left out on request."""
    ungrouped: int = 0
    """Clips whose source the list doesn't name."""
    several_alarms: int = unless_empty(0)
    """Clips that are labelled with more than one alarm."""
    footage_judged: float | None = None
    """The share of the scored videos' time that lies in a judged clip."""


class Hashes(BaseModel):
    """Verdicts can be kept in one run when these agree."""

    model: str
    data: str
    settings: str
    device: str = ""


class Results(BaseModel):
    format: int
    finished: str
    model: ModelCard
    model_path: str | None = None
    """As the user gave it. None for a model in memory."""
    data: DataSummary
    seed: int
    hashes: Hashes
    host: Host
    profile: str
    versions: dict[str, str]
    crafted_on: str | None
    """The device that computed the white-box gradients."""
    source_logits: list[list[float]] | None
    """The source model's, on the probes. They tell it from another, however it was exported."""
    engines: list[EngineResult]
    conditions: list[Condition]
    worst_case: list[Condition]
    """For each engine, each clip under the attack that did it most harm."""
    suite: str | None = None
    independent: bool = False
    """The suite says that clips with no group share no source."""
    left_out: dict[str, str] = {}
    """The default suite's attacks that this model can't take, each with the reason."""
    user_code: dict[str, UserCode] = {}
    """The code behind each attack that isn't ours, by SPEC. A defence's key is `defence SPEC`."""
    self_checks: list[SelfCheck] = []
    requirements: list[JudgedRequirement] = []
    by: list[str] = []
    """The columns that each condition is sliced by."""
    weak_slices: list[WeakSlice] = []
    """The weakest first."""
    worst_clips: WorstClips = WorstClips()
    flips: list[Flip] = []

    def by_alarm(self) -> "dict[str | None, Results]":
        """For each of several alarms, the results as those of a model that has it alone.

        Any other model's results are under None, as they are.
        """
        if not self.model.has_several_alarms:
            return {None: self}
        return {alarm: self._for_alarm(alarm) for alarm in self.model.alarms}

    def _for_alarm(self, alarm: str) -> "Results":
        count, quiet = self.data.labels.get(alarm, 0), DecisionRule.of(self.model, alarm).names[-1]
        labels = {name: n for name, n in ((alarm, count), (quiet, self.data.clips - count)) if n}
        lists = ("conditions", "worst_case", "self_checks", "requirements", "weak_slices", "flips")
        worst = WorstClips(**{kind: of_alarm(clips, alarm) for kind, clips in self.worst_clips})
        return self.model_copy(
            update={name: of_alarm(getattr(self, name), alarm) for name in lists}
            | {"model": self.model.for_alarm(alarm), "worst_clips": worst}
            | {"data": self.data.model_copy(update={"labels": labels})}
        )

    @property
    def attacks(self) -> list[Condition]:
        return [condition for condition in self.conditions if condition.name != CLEAN]

    @property
    def setups(self) -> list[Condition]:
        """The clean condition of each engine, alone and behind each defence, for each alarm."""
        return [condition for condition in self.conditions if condition.name == CLEAN]

    def under(self, setup: str) -> list[Condition]:
        return [c for c in (*self.conditions, *self.worst_case) if c.setup == setup]

    def clean_and_worst(self, setup: str) -> list[Condition]:
        """The clean condition, and then the worst case or the only attack, if there is one."""
        clean, *attacked = self.under(setup)
        return [clean, *attacked[-1:]]

    def summary_rows(self, setup: str) -> list[list[str]]:
        """A header, and a row for each condition. Columns with nothing in them are left out."""
        timed = {engine.name: engine.latency_ms for engine in self.engines}
        timed |= {
            setup_name(e.name, d.name): d.latency_ms for e in self.engines for d in e.defences
        }
        rows = [_summary_row(c, timed[setup_name(c.engine, c.defence)]) for c in self.under(setup)]
        header = [title for title in rows[0] if any(row[title] for row in rows)]
        return [header, *([row[title] for title in header] for row in rows)]

    def _repr_html_(self) -> str:
        """How a notebook shows it."""
        tables = {
            f"{self.model.name}: {clean.setup}": self.summary_rows(clean.setup)
            for clean in self.setups
        }
        outcomes = [[r.text, r.setup, r.outcome, r.reason] for r in self.requirements]
        outcomes += [[c.claim, c.setup, "self-check fired", c.detail] for c in self.fired_checks]
        if outcomes:
            tables["Requirements"] = [["what", "engine", "outcome", "reason"], *outcomes]
        return "\n".join(html_table(title, rows) for title, rows in tables.items())

    @property
    def fired_checks(self) -> list[SelfCheck]:
        return [check for check in self.self_checks if check.outcome == "fired"]

    def can_show_strength(self, condition: Condition) -> bool:
        """Whether its figures can be believed even where they look good."""
        is_replayed = condition.access == "black-box" or condition.defence
        doubted = {condition.setup, setup_name(condition.engine, None, condition.alarm)}
        return not (
            condition.unscored
            or condition.too_weak
            or (condition.crafted_earlier and is_replayed)
            or any(check.setup in doubted for check in self.fired_checks)
        )

    @property
    def failed(self) -> bool:
        return any(requirement.outcome == "fail" for requirement in self.requirements)

    @property
    def inconclusive(self) -> bool:
        """A requirement is, or a self-check fired, or some condition has no figure at all."""
        return (
            any(requirement.outcome == "inconclusive" for requirement in self.requirements)
            or bool(self.fired_checks)
            or any(condition.accuracy is None for condition in self.conditions)
        )


def of_alarm(parts: Iterable[Any], alarm: str) -> list[Any]:
    """The records or figures that are of this alarm, as they would be if it were the only one."""
    own = (part for part in parts if part.alarm in (alarm, None))
    return [part.model_copy(update={"alarm": None}) for part in own]


def _summary_row(condition: Condition, latency: Latency) -> dict[str, str]:
    is_clean, drop = condition.attacked is None, condition.accuracy_drop
    return {
        "condition": condition.name,
        "accuracy": percent(condition.accuracy),
        "95% interval": span(condition.accuracy_interval),
        "drop": "" if drop is None else f"{100 * drop:.0f} pt",
        "F1": number(condition.f1_weighted, ".2f"),
        "fooled": "" if is_clean else f"{condition.fooled}/{condition.attacked}",
        "missed": fraction(condition.missed_alarms),
        "false": fraction(condition.false_alarms),
        "transfer": fraction(condition.transfer),
        "replayed": fraction(condition.replayed),
        "queries": number(condition.mean_queries, ".0f"),
        "p50 ms": number(latency.p50 if is_clean else None, ".2f"),
        "p99 ms": number(latency.p99 if is_clean else None, ".2f"),
    }
