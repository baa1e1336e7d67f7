"""The unit of an evaluation's work, and the interface of whatever carries it out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from cabinbench.bench.evaluation import Bout, Evaluation
from cabinbench.bench.sweeping import Outcome
from cabinbench.core.clip_sets import ClipEntry
from cabinbench.core.description import ClipShape
from cabinbench.core.errors import UnreadableVideoError
from cabinbench.core.protocols import Clip


@dataclass(frozen=True)
class Task:
    entry: ClipEntry
    done: frozenset[str] = frozenset()
    """The attacks that it has met already."""
    clip: Clip | None = None
    unreadable: str | None = None

    def read(self, shape: ClipShape, fps: float | None) -> "Task":
        if self.clip is not None or self.unreadable:
            return self
        try:
            return replace(self, clip=self.entry.read(shape, fps))
        except UnreadableVideoError as error:
            return replace(self, unreadable=str(error))


@dataclass(frozen=True)
class Judged:
    entry: ClipEntry
    clip: Clip | None
    outcomes: list[Outcome]


class Executor(Protocol):
    def map(self, groups: Iterable[Sequence[Task]]) -> Iterator[list[Judged]]:
        """In any order. It takes a group only when it is nearly ready for one."""


@dataclass(frozen=True)
class InProcess:
    """The executor that every other one runs in its workers."""

    evaluation: Evaluation
    fps: float | None

    def map(self, groups: Iterable[Sequence[Task]]) -> Iterator[list[Judged]]:
        return map(self.judge, groups)

    def judge(self, group: Sequence[Task]) -> list[Judged]:
        evaluation, bouts, judged = self.evaluation, [], []
        for task in group:
            task = task.read(evaluation.judges[0].card.clip, self.fps)
            if task.clip is not None:
                bouts.append(Bout(task.entry, task.clip, done=task.done))
            else:
                records = evaluation.unreadable(task.entry, task.unreadable or "")
                judged.append(Judged(task.entry, None, list(map(Outcome, records))))
        outcomes = evaluation.outcomes(bouts)
        return judged + [Judged(bout.entry, bout.clip, outcomes[bout]) for bout in bouts]
