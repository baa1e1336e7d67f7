"""From the outcomes of a long video's windows to the video's own.

The video alarms if any window does. So an attack raises a false alarm by fooling one window, and
hides a real one only by fooling every window that alarms.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from cabinbench.bench.evaluation.outcomes import CleanClip, JudgedVideo, Outcome, PendingVideo
from cabinbench.bench.runs.results import CLEAN, ConditionKey, Trial, Verdict
from cabinbench.bench.runs.saved_clips import SavedClips
from cabinbench.core.errors import UnreadableVideoError
from cabinbench.core.model.description import ModelCard
from cabinbench.core.text import safe_text


def deciding_window(verdicts: Sequence[str], chances: Sequence[float], alarm: str | None) -> int:
    """The most alarming window that alarms, or else of those with the commonest verdict."""
    verdict = alarm if alarm in verdicts else Counter(verdicts).most_common(1)[0][0]
    return max((n for n, own in enumerate(verdicts) if own == verdict), key=chances.__getitem__)


class WindowOutcomes:
    """Gathers the outcomes of one video's windows. A short video has only one."""

    def __init__(self, video: PendingVideo, card: ModelCard) -> None:
        self._video, self._card, self._label = video, card, card.labels[video.entry.label]
        self._seconds: float | None = None
        self._unreadable: Verdict | None = None
        self._outcomes: dict[ConditionKey, list[Outcome]] = defaultdict(list)
        self._most_alarming: dict[object, int] = {}

    def read_clips(self, saved: SavedClips | None) -> Iterator[CleanClip]:
        entry = self._video.entry
        try:
            video = self._video.read(self._card, saved)
            self._seconds = video.seconds
            for window in video.windows:
                yield CleanClip(entry.id, entry.label, window.clip, window.start, self._video.done)
        except UnreadableVideoError as error:
            self._unreadable = Verdict(status="unreadable", reason=safe_text(str(error)))

    def add(self, clip: CleanClip, outcomes: Mapping[ConditionKey, Outcome]) -> None:
        """Unless they are to be saved, only the frames of windows that may decide the video are
        kept, so that a long one fits in memory.
        """
        for key, outcome in outcomes.items():
            windows, verdict = self._outcomes[key], outcome.verdict
            windows.append(replace(outcome.noting(start=clip.start), original=clip.frames))
            kind, new = (key, verdict.status, verdict.predicted), len(windows) - 1
            old = self._most_alarming.setdefault(kind, new)
            if old != new and not self._video.saving:
                kept, other = sorted([old, new], key=lambda n: -_chance(windows[n].verdict))
                self._most_alarming[kind], windows[other] = kept, Outcome(windows[other].verdict)

    def combine(self, every_key: Sequence[ConditionKey]) -> JudgedVideo:
        if self._unreadable:
            unreadable = dict.fromkeys(every_key, Outcome(self._unreadable))
            return JudgedVideo(self._video.entry, None, unreadable)
        combined: dict[ConditionKey, Outcome] = {}
        for key, windows in self._outcomes.items():
            if windows[0].verdict.start is None:
                combined[key] = windows[0]
            elif key.condition == CLEAN:
                combined[key] = self._clean(windows)
            else:
                combined[key] = self._attacked(combined[key._replace(condition=CLEAN)], windows)
        return JudgedVideo(self._video.entry, self._seconds, combined)

    def _clean(self, windows: Sequence[Outcome]) -> Outcome:
        """A window with no answer might have alarmed, so it leaves the video unscored."""
        if broken := [window for window in windows if window.verdict.predicted is None]:
            return replace(broken[0], windows=windows)
        labels = [str(window.verdict.predicted) for window in windows]
        chances = [_chance(window.verdict) for window in windows]
        deciding = windows[deciding_window(labels, chances, next(iter(self._card.alarms), None))]
        return replace(deciding, windows=windows).noting(alarm_probability=max(chances))

    def _attacked(self, clean: Outcome, windows: Sequence[Outcome]) -> Outcome:
        tried = [w for w in windows if w.verdict.status not in ("already_wrong", "is_target")]
        if (status := clean.verdict.status) != "correct" or not tried:
            passed_over = {"wrong": "already_wrong", "correct": "is_target"}.get(status, status)
            return replace(clean, windows=tried).noting(status=passed_over)
        if broken := [window for window in tried if window.verdict.predicted is None]:
            return replace(broken[0], windows=tried)
        deciding = max(tried, key=lambda window: self._say_in_outcome(window.verdict))
        totals = self._totals(deciding.verdict, [window.verdict for window in tried])
        highest = max(_chance(window.verdict) for window in windows)
        return replace(deciding, windows=tried).noting(alarm_probability=highest, **totals)

    def _say_in_outcome(self, window: Verdict) -> tuple[bool, bool, bool, float]:
        """The attacked window for which this is highest decides the video."""
        decisive = "held" if self._label == self._card.alarm else "fooled"
        alarms, is_wrong = window.predicted == self._card.alarm, window.predicted != self._label
        return window.status == decisive, alarms, is_wrong, _chance(window)

    def _totals(self, deciding: Verdict, tried: Sequence[Verdict]) -> dict[str, Any]:
        """The facts of the video that its deciding window can't tell alone."""
        must_fool_all, totals = self._label == self._card.alarm, dict[str, Any]()
        for key in ("fools_source", "fooled_by_replay"):
            if None not in (flags := [getattr(window, key) for window in tried]):
                totals[key] = all(flags) if must_fool_all else any(flags)
        if deciding.queries is not None:
            totals["queries_spent"] = sum(window.queries_spent or 0 for window in tried)
            if deciding.status == "fooled":
                costs = [window.queries or 0 for window in tried if window.status == "fooled"]
                totals["queries"] = sum(costs) if must_fool_all else min(costs)
        if deciding.trials:
            values = sorted({trial.value for window in tried for trial in window.trials or ()})
            totals["trials"] = trials = [
                Trial.of(value, max((w.at(value) for w in tried), key=self._say_in_outcome))
                for value in values
            ]
            if deciding.smallest_eps is not None:
                totals["smallest_eps"] = min(t.value for t in trials if t.status == "fooled")
        return totals


def _chance(verdict: Verdict) -> float:
    return verdict.alarm_probability or 0
