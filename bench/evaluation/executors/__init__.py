"""Where an evaluation's clips are judged: in this process, in several, or on a Dask cluster."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from cabinbench.bench.evaluation.clip_work import Executor, InProcess
from cabinbench.bench.evaluation.executors.job import Job
from cabinbench.bench.evaluation.executors.processes import open_processes
from cabinbench.core.errors import InputError
from cabinbench.core.extras import require

MAX_WORKERS = 256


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
        self, here: InProcess, job: Callable[[], Job], run: Path
    ) -> AbstractContextManager[Executor]:
        if self.scheduler is not None:
            from cabinbench.bench.evaluation.executors.cluster import open_cluster

            return open_cluster(self.scheduler, job(), run)
        return open_processes(self.count, job()) if self.count > 1 else nullcontext(here)
