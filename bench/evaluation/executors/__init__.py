"""Where an evaluation's clips are judged: in this process, in several, or on a Dask cluster."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

from cabinbench.bench.evaluation.evaluator import Evaluator
from cabinbench.bench.evaluation.executors.evaluation_job import EvaluationJob, open_lanes
from cabinbench.bench.evaluation.executors.handover import Handover
from cabinbench.bench.evaluation.executors.job import Job
from cabinbench.bench.evaluation.executors.lanes import LaneJob, Lanes, Result
from cabinbench.bench.evaluation.executors.processes import WorkerProcesses
from cabinbench.bench.evaluation.executors.sizing import Sizing, size_for
from cabinbench.bench.evaluation.executors.videos import VideoJudge
from cabinbench.bench.evaluation.outcomes import JudgedVideo, PendingVideo
from cabinbench.core.errors import InputError
from cabinbench.core.extras import require
from cabinbench.device_profiles.limits import usable_cores
from cabinbench.engines.batching import gpu_memory
from cabinbench.engines.loader import EngineLoader

MAX_WORKERS = 256
# A worker refills its batch only from its task's videos, and a stop loses an unfinished task.
_BATCHES_A_TASK = 2
_MOST_ON_A_GPU = 8


class Executor(Protocol):
    def map(self, tasks: Iterable[Any], /) -> Iterator[Any]:
        """Judge each task, in any order. It takes a task only when it is nearly ready for one."""


@dataclass(frozen=True)
class Workers:
    count: int | None = None
    """With None, workers start only if the job turns out to need them."""
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.count is not None and not 1 <= self.count <= MAX_WORKERS:
            raise InputError(f"--workers must be from 1 to {MAX_WORKERS}, not {self.count}")
        if self.scheduler is not None:
            if self.count not in (None, 1):
                raise InputError("a cluster has its own workers; leave out --workers")
            require("distributed", "--scheduler")

    @property
    def starts_here(self) -> bool:
        return self.scheduler is None and self.count in (None, 1)

    def start(
        self, job: Job, run: Path, pack: Callable[[Any], Any] = lambda task: task
    ) -> AbstractContextManager[Executor]:
        """Start the other processes. `pack` makes a task fit to go to another machine."""
        if self.scheduler is None:
            return closing(WorkerProcesses(self.count or 1).take_on(job))
        from cabinbench.bench.evaluation.executors.cluster import open_cluster

        return open_cluster(self.scheduler, job, run, pack)

    @contextmanager
    def open(self, evaluator: Evaluator, loader: EngineLoader, videos: int) -> Iterator["Judging"]:
        """`videos` counts the whole run's, with those that are judged already."""
        sizing = size_for(evaluator, videos, runs_pytorch=loader.runs_pytorch)
        with ExitStack() as held:
            held.enter_context(sizing.torch_set_up())
            yield Judging(self, evaluator, loader, sizing, held)


@dataclass(frozen=True)
class Judging:
    workers: Workers
    evaluator: Evaluator
    loader: EngineLoader
    sizing: Sizing
    held: ExitStack

    @cached_property
    def lanes(self) -> Lanes:
        """This process's own."""
        return open_lanes(self.evaluator, self.sizing, self.held)

    def judge(
        self, videos: Sequence[PendingVideo], run: Path
    ) -> AbstractContextManager[Iterator[JudgedVideo]]:
        """Inside the block, it yields each video as soon as it is judged, in any order."""
        return closing(self._judge(videos, run))

    def run(self, jobs: Sequence[LaneJob[Result]]) -> list[Result]:
        """Run them in this process, with the rounding that the videos were judged with."""
        return self.lanes.run(jobs) if jobs else []

    def _judge(
        self, videos: Sequence[PendingVideo], run: Path
    ) -> Generator[JudgedVideo, None, None]:
        job = partial(EvaluationJob.like, self.evaluator, self.loader, self.sizing)
        if not self.workers.starts_here:
            with self.workers.start(job(), run, self._with_frames) as executor:
                yield from self._in_groups(executor, videos, self.workers.count or 1)
            return
        here = VideoJudge(self.evaluator, self.lanes, usable_cores()).map
        if self.workers.count == 1 or self.evaluator.plan.runs_others_code:
            yield from here(videos)
            return
        cores_each = 1 if self.sizing.largest_batch > 1 else usable_cores() // self.sizing.at_once
        handover = Handover(partial(job, with_source=True), self._most_workers, cores_each)
        yield from handover.map(videos, here, lambda w, left: self._in_groups(w, left, w.count))

    def _in_groups(
        self, executor: Executor, videos: Sequence[PendingVideo], workers: int
    ) -> Iterator[JudgedVideo]:
        size = self.sizing.for_worker(max(1, usable_cores() // workers)).lanes
        if (batch := self.sizing.largest_batch) > 1:
            size = max(batch, min(_BATCHES_A_TASK * batch, math.ceil(len(videos) / workers)))
        groups = (videos[start : start + size] for start in range(0, len(videos), size))
        return chain.from_iterable(executor.map(groups))

    def _with_frames(self, group: Sequence[PendingVideo]) -> list[PendingVideo]:
        """A cluster is sent decoded clips, and so needs no copy of the videos."""
        card, saved = self.evaluator.engines[0].card, self.evaluator.saved
        return [video.with_frames(card, saved) for video in group]

    def _most_workers(self) -> int:
        """On a GPU the CPU chooses each move, so workers help for as long as they fit on it."""
        if self.sizing.largest_batch == 1:
            return self.sizing.at_once
        free, total = gpu_memory() or (0, 1)
        return min(_MOST_ON_A_GPU, usable_cores() // 2, free // max(1, total - free) - 1)
