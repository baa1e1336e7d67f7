"""Where an evaluation's clips are judged: in this process, in several, or on a Dask cluster."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from cabinbench.bench.evaluation.evaluator import Evaluator
from cabinbench.bench.evaluation.executors.job import Job, WorkerJob
from cabinbench.bench.evaluation.executors.processes import open_processes
from cabinbench.bench.evaluation.outcomes import PendingVideo
from cabinbench.core.errors import InputError
from cabinbench.core.extras import require
from cabinbench.engines.loader import EngineLoader

MAX_WORKERS = 256


class Executor(Protocol):
    def map(self, tasks: Iterable[Any], /) -> Iterator[Any]:
        """Judge each task, in any order. It takes a task only when it is nearly ready for one."""


@dataclass(frozen=True)
class Workers:
    count: int = 1
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if not 1 <= self.count <= MAX_WORKERS:
            raise InputError(f"--workers must be from 1 to {MAX_WORKERS}, not {self.count}")
        if self.scheduler is not None:
            if self.count > 1:
                raise InputError("a cluster has its own workers; leave out --workers")
            require("distributed", "--scheduler")

    def open(
        self, evaluator: Evaluator, loader: EngineLoader, run: Path
    ) -> AbstractContextManager[Executor]:
        if self.is_this_process:
            return nullcontext(evaluator)
        card, saved = evaluator.engines[0].card, evaluator.saved

        def with_frames(group: Sequence[PendingVideo]) -> list[PendingVideo]:
            """A cluster is sent decoded clips, and so needs no copy of the videos."""
            return [video.with_frames(card, saved) for video in group]

        return self.start(WorkerJob.like(evaluator, loader), run, with_frames)

    @property
    def is_this_process(self) -> bool:
        return self.scheduler is None and self.count == 1

    def start(
        self, job: Job, run: Path, pack: Callable[[Any], Any] = lambda task: task
    ) -> AbstractContextManager[Executor]:
        """Start the other processes. `pack` makes a task fit to go to another machine."""
        if self.scheduler is None:
            return open_processes(self.count, job)
        from cabinbench.bench.evaluation.executors.cluster import open_cluster

        return open_cluster(self.scheduler, job, run, pack)
