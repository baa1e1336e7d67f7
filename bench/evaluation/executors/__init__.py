"""Where an evaluation's clips are judged: in this process, in several, or on a Dask cluster."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from cabinbench.bench.evaluation.evaluator import Evaluator
from cabinbench.bench.evaluation.executors.job import WorkerJob
from cabinbench.bench.evaluation.executors.processes import open_processes
from cabinbench.bench.evaluation.outcomes import JudgedVideo, PendingVideo
from cabinbench.core.errors import InputError
from cabinbench.core.extras import require
from cabinbench.engines.loader import EngineLoader

MAX_WORKERS = 256


class Executor(Protocol):
    def map(self, groups: Iterable[Sequence[PendingVideo]]) -> Iterator[list[JudgedVideo]]:
        """Judge each group, in any order. It takes a group only when it is nearly ready for one."""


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
        if self.scheduler is not None:
            from cabinbench.bench.evaluation.executors.cluster import open_cluster

            return open_cluster(self.scheduler, evaluator, WorkerJob.like(evaluator, loader), run)
        if self.count > 1:
            return open_processes(self.count, WorkerJob.like(evaluator, loader))
        return nullcontext(evaluator)
