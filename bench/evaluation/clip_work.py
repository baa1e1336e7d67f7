"""The unit of an evaluation's work, and the interface of whatever carries it out."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Protocol

from cabinbench.bench.evaluation.evaluator import Bout, Evaluation
from cabinbench.bench.evaluation.sweeping import Outcome
from cabinbench.bench.evaluation.window_verdicts import alarm_chance, attacked_record, clean_record
from cabinbench.bench.runs.results import CLEAN
from cabinbench.bench.runs.saved_clips import SavedClips
from cabinbench.core.data.clip_sets import ClipEntry
from cabinbench.core.errors import UnreadableVideoError
from cabinbench.core.model.description import ModelCard
from cabinbench.core.text import safe_text
from cabinbench.core.video.windows import WindowedVideo


@dataclass(frozen=True)
class ClipReader:
    card: ModelCard
    fps: float | None = None
    stored: SavedClips | None = None
    """An earlier run, whose saved frames stand in for the videos."""

    def read(self, entry: ClipEntry) -> WindowedVideo:
        if self.stored:
            return self.stored.read(entry.id)
        return entry.windows(self.card)

    def bout(self, entry: ClipEntry, start: float | None) -> Bout:
        """The clip, or its window that begins at `start`."""
        clip = next(window.clip for window in self.read(entry).windows if window.start == start)
        return Bout(entry, clip, start=start)


@dataclass(frozen=True)
class Task:
    entry: ClipEntry
    done: frozenset[str] = frozenset()
    """The attacks that it has met already."""
    saving: bool = False
    """Whether the frames of all its windows are wanted back."""
    video: WindowedVideo | None = None
    unreadable: str | None = None

    def decoded(self, reader: ClipReader) -> "Task":
        """For a worker that has no copy of the video."""
        try:
            video = reader.read(self.entry)
            return replace(self, video=replace(video, windows=list(video.windows)))
        except UnreadableVideoError as error:
            return replace(self, unreadable=safe_text(str(error)))


@dataclass(frozen=True)
class Judged:
    entry: ClipEntry
    outcomes: list[Outcome]


class Executor(Protocol):
    def map(self, groups: Iterable[Sequence[Task]]) -> Iterator[list[Judged]]:
        """In any order. It takes a group only when it is nearly ready for one."""


@dataclass(frozen=True)
class InProcess:
    """The executor that every other one runs in its workers."""

    evaluation: Evaluation
    fps: float | None

    @property
    def reader(self) -> ClipReader:
        return ClipReader(self.evaluation.engines[0].card, self.fps, self.evaluation.stored)

    def map(self, groups: Iterable[Sequence[Task]]) -> Iterator[list[Judged]]:
        return map(self.judge, groups)

    def judge(self, group: Sequence[Task]) -> list[Judged]:
        videos = {task.entry.id: _VideoInProgress(task, self.reader) for task in group}
        bouts = chain.from_iterable(video.bouts() for video in videos.values())
        while batch := list(islice(bouts, self.evaluation.clips_at_once)):
            for bout, outcomes in self.evaluation.outcomes(batch).items():
                videos[bout.entry.id].add(bout, outcomes)
        return [video.finish(self.evaluation) for video in videos.values()]


class _VideoInProgress:
    """Gathers the outcomes of one video's windows. Unless they are to be saved, it keeps the
    frames of only those that may decide the video, so that a long one fits in memory.
    """

    def __init__(self, task: Task, reader: ClipReader) -> None:
        self._task, self._reader, self._unreadable = task, reader, task.unreadable
        self._seconds: float | None = None
        self._windows: dict[tuple[object, ...], list[Outcome]] = defaultdict(list)
        self._most_alarming: dict[tuple[object, ...], Outcome] = {}

    def bouts(self) -> Iterator[Bout]:
        task = self._task
        try:
            if not self._unreadable:
                video = task.video or self._reader.read(task.entry)
                self._seconds = video.seconds
                for window in video.windows:
                    yield Bout(task.entry, window.clip, done=task.done, start=window.start)
        except UnreadableVideoError as error:
            self._unreadable = safe_text(str(error))

    def add(self, bout: Bout, outcomes: Sequence[Outcome]) -> None:
        for outcome in outcomes:
            record, outcome.original = outcome.record, bout.clip
            record.start, condition = bout.start, (record.engine, record.defence, record.condition)
            self._windows[condition].append(outcome)
            kind = (*condition, record.status, record.predicted)
            rival = self._most_alarming.setdefault(kind, outcome)
            if rival is not outcome and not self._task.saving:
                kept, other = sorted([rival, outcome], key=lambda o: -alarm_chance(o.record))
                self._most_alarming[kind], other.original, other.judged = kept, None, None

    def finish(self, evaluation: Evaluation) -> Judged:
        entry, alarm, outcomes = self._task.entry, self._reader.card.alarm, []
        if self._unreadable:
            return Judged(entry, list(map(Outcome, evaluation.unreadable(entry, self._unreadable))))
        for windows in self._windows.values():  # each engine's clean condition comes first
            outcome, records = windows[0], [window.record for window in windows]
            if outcome.record.start is not None:
                if outcome.record.condition == CLEAN:
                    record = clean = clean_record(records, alarm)
                else:
                    record = attacked_record(clean, records, alarm)
                deciding = next(w for w in windows if w.record.start == record.start)
                judged = deciding.judged if record.status in ("held", "fooled") else None
                outcome = Outcome(record, judged, deciding.original, windows)
            outcome.record.seconds = self._seconds
            outcomes.append(outcome)
        return Judged(entry, outcomes)
