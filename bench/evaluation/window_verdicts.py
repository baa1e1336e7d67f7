"""From the outcomes of a long video's windows to the video's own.

The video alarms if any row of windows does, and most models need a row of only one. So an attack
raises a false alarm by fooling one row, and hides a real one only by breaking all that alarm.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cabinbench.bench.evaluation.outcomes import CleanClip, JudgedVideo, Outcome, PendingVideo
from cabinbench.bench.evaluation.window_rule import (
    deciding_window,
    weakest_of_each_row,
)
from cabinbench.bench.runs.records import ConditionKey, Trial, Verdict
from cabinbench.bench.runs.results import CLEAN
from cabinbench.bench.runs.saved_clips import SavedClips
from cabinbench.core.errors import UnreadableVideoError
from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.model.description import ModelCard
from cabinbench.core.text import safe_text

_PASSED_OVER = ("already_wrong", "is_target")


class WindowOutcomes:
    """Gathers the outcomes of one video's windows. A short video has only one."""

    def __init__(self, video: PendingVideo, card: ModelCard) -> None:
        self._video, self._card = video, card
        self._lengths: tuple[float | None, float | None] = (None, None)
        self._unreadable: Verdict | None = None
        self._windows: dict[ConditionKey, _Windows] = {}

    def read_clips(self, saved: SavedClips | None) -> Iterator[CleanClip]:
        try:
            video = self._video.read(self._card, saved)
            self._lengths = video.seconds, video.clip_seconds
            for window in video.windows:
                yield CleanClip.of(self._video.entry, window, self._video.done)
        except UnreadableVideoError as error:
            self._unreadable = Verdict(status="unreadable", reason=safe_text(str(error)))

    def add(self, clip: CleanClip, outcomes: Mapping[ConditionKey, Outcome]) -> None:
        for key, outcome in outcomes.items():
            if key not in self._windows:
                card = self._card.for_alarm(key.alarm) if key.alarm else self._card
                rule = DecisionRule.of(card, key.alarm)
                label = rule.name_of(clip.under(rule).label)
                self._windows[key] = _Windows(label, card.alarm, card.longest_row)
            self._windows[key].add(
                replace(outcome.noting(start=clip.start), original=clip.frames),
                keep_frames=self._video.saving,
            )

    def combine(self, every_key: Sequence[ConditionKey]) -> JudgedVideo:
        if self._unreadable:
            unreadable = dict.fromkeys(every_key, Outcome(self._unreadable))
            return JudgedVideo(self._video.entry, None, unreadable)
        combined: dict[ConditionKey, Outcome] = {}
        for key, windows in self._windows.items():
            if windows.outcomes[0].verdict.start is None:
                combined[key] = windows.outcomes[0]
            elif key.condition == CLEAN:
                combined[key] = windows.clean()
            else:
                combined[key] = windows.attacked(combined[key._replace(condition=CLEAN)])
        return JudgedVideo(self._video.entry, self._lengths[0], combined, self._lengths[1])


@dataclass
class _Windows:
    """One video's windows under one condition."""

    label: str
    alarm: object
    in_a_row: int
    outcomes: list[Outcome] = field(default_factory=list)
    _most_alarming: dict[object, int] = field(default_factory=dict)
    _with_frames: set[int] = field(default_factory=set)

    def add(self, outcome: Outcome, *, keep_frames: bool) -> None:
        """Unless they are to be saved, only the frames of windows that may decide the video are
        kept, so that a long one fits in memory.
        """
        self._with_frames.add(len(self.outcomes))
        self.outcomes.append(outcome)
        row = range(len(self.outcomes))[-self.in_a_row :]
        if keep_frames or len(row) < self.in_a_row:
            return
        new = min(row, key=lambda n: self._strength(self.outcomes[n].verdict))
        verdict = self.outcomes[new].verdict
        old = self._most_alarming.setdefault((verdict.status, verdict.predicted), new)
        if _chance(verdict) > _chance(self.outcomes[old].verdict):
            self._most_alarming[verdict.status, verdict.predicted] = new
        wanted = {*row[1:], *self._most_alarming.values()}
        for index in self._with_frames - wanted:
            self.outcomes[index] = Outcome(self.outcomes[index].verdict)
        self._with_frames &= wanted

    def clean(self) -> Outcome:
        """A window with no answer might have alarmed, so it leaves the video unscored."""
        windows = self.outcomes
        if broken := [window for window in windows if window.verdict.predicted is None]:
            return replace(broken[0], windows=windows)
        deciding, chance = self._deciding_by_verdict()
        return replace(windows[deciding], windows=windows).noting(alarm_probability=chance)

    def attacked(self, clean: Outcome) -> Outcome:
        tried = [w for w in self.outcomes if w.verdict.status not in _PASSED_OVER]
        status = clean.verdict.status
        broken = [window for window in tried if window.verdict.predicted is None]
        if broken and status == "correct":
            return replace(broken[0], windows=tried)
        rows = self._rows_tried([window.verdict for window in self.outcomes])
        if status != "correct" or not rows:
            passed_over = {"wrong": "already_wrong", "correct": "is_target"}.get(status, status)
            return replace(clean, windows=tried).noting(status=passed_over)
        verdict = max(rows, key=self._say_in_outcome)
        deciding = next(window for window in tried if window.verdict is verdict)
        totals = self._totals(verdict, rows, [window.verdict for window in tried])
        chance = self._deciding_by_verdict()[1]
        return replace(deciding, windows=tried).noting(alarm_probability=chance, **totals)

    def _deciding_by_verdict(self) -> tuple[int, float]:
        verdicts = [str(window.verdict.predicted) for window in self.outcomes]
        chances = [_chance(window.verdict) for window in self.outcomes]
        return deciding_window(verdicts, chances, self.alarm, self.in_a_row)

    def _strength(self, window: Verdict) -> tuple[bool, bool, bool, float]:
        """Where several windows of a row could stand for it, one that the attack changed does."""
        status = window.status
        return (
            window.predicted == self.alarm,
            status in _PASSED_OVER,
            status != "fooled",
            _chance(window),
        )

    def _rows_tried(self, windows: Sequence[Verdict]) -> list[Verdict]:
        rows = weakest_of_each_row(windows, self.in_a_row, self._strength)
        return [window for window in rows if window.status not in _PASSED_OVER]

    def _say_in_outcome(self, window: Verdict) -> tuple[bool, bool, bool, float]:
        """The attacked window for which this is highest decides the video."""
        decisive = "held" if self.label == self.alarm else "fooled"
        alarms, is_wrong = window.predicted == self.alarm, window.predicted != self.label
        return window.status == decisive, alarms, is_wrong, _chance(window)

    def _totals(
        self, deciding: Verdict, rows: Sequence[Verdict], tried: Sequence[Verdict]
    ) -> dict[str, Any]:
        """The facts of the video that its deciding window can't tell alone."""
        must_fool_all, totals = self.label == self.alarm, dict[str, Any]()
        for key in ("fools_source", "fooled_by_replay"):
            if None not in (getattr(window, key) for window in tried):
                totals[key] = self._is_fooled_by(key)
        if deciding.queries is not None:
            totals["queries_spent"] = sum(window.queries_spent or 0 for window in tried)
            if deciding.status == "fooled":
                costs = [window.queries or 0 for window in rows if window.status == "fooled"]
                totals["queries"] = sum(costs) if must_fool_all else min(costs)
        if deciding.trials:
            values = sorted({trial.value for window in tried for trial in window.trials or ()})
            totals["trials"] = trials = [self._trial(value) for value in values]
            if deciding.smallest_eps is not None:
                totals["smallest_eps"] = min(t.value for t in trials if t.status == "fooled")
        return totals

    def _trial(self, value: float) -> Trial:
        windows = [window.verdict.at(value) for window in self.outcomes]
        tried = self._rows_tried(windows) or [w for w in windows if w.trials]
        return Trial.of(value, max(tried, key=self._say_in_outcome))

    def _is_fooled_by(self, key: str) -> bool:
        """Whether the video would be fooled, if those windows were that have this flag."""
        is_alarm = self.label == self.alarm
        alarms = [
            w.predicted == self.alarm if w.status in _PASSED_OVER else getattr(w, key) != is_alarm
            for w in (window.verdict for window in self.outcomes)
        ]
        return any(weakest_of_each_row(alarms, self.in_a_row, bool)) != is_alarm


def _chance(verdict: Verdict) -> float:
    return verdict.alarm_probability or 0
