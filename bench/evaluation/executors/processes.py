"""Judging clips or drives in worker processes on this machine."""

import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from itertools import islice
from typing import Any

from cabinbench.bench.evaluation.executors.job import Job
from cabinbench.core.children import ChildDiedError, ChildProcess
from cabinbench.core.errors import EngineError
from cabinbench.device_profiles.host import describe_host

TRIES = 3


class WorkerProcesses:
    """Each thread of a pool has a worker, which it starts when it first needs it or it has died."""

    def __init__(self, count: int, job: Job) -> None:
        self._count, self._job, self._pool = count, job, ThreadPoolExecutor(count)
        self._this_thread, self._children = threading.local(), ExitStack()
        self._starting, self._is_closed = threading.Lock(), False

    def map(self, tasks: Iterable[Any]) -> Iterator[Any]:
        """Yield each task's result as it finishes. Those that succeeded come before an error."""
        jobs = (self._pool.submit(self._judge, task) for task in tasks)
        pending = set(islice(jobs, 2 * self._count))
        while pending:
            done, pending = wait(pending, return_when=FIRST_COMPLETED)
            pending.update(islice(jobs, len(done)))
            for future in sorted(done, key=lambda future: future.exception() is not None):
                yield future.result()

    def close(self) -> None:
        with self._starting:
            self._is_closed = True
        self._children.close()
        self._pool.shutdown()

    def _judge(self, task: Any) -> Any:
        for _ in range(TRIES):
            try:
                if getattr(self._this_thread, "worker", None) is None:
                    self._this_thread.worker = self._start_worker()
                return self._this_thread.worker.call_method("judge", task)
            except ChildDiedError:
                self._this_thread.worker = None
        raise EngineError(
            f"a worker died {TRIES} times on {self._job.name_of(task)}; memory may be short, "
            "so try fewer --workers"
        )

    def _start_worker(self) -> ChildProcess:
        threads = max(1, describe_host().cores // self._count)
        settings = {"OMP_NUM_THREADS": str(threads), "OMP_WAIT_POLICY": "PASSIVE"}
        with self._starting:
            if self._is_closed:
                raise EngineError("the run was stopped")
            worker = self._children.enter_context(ChildProcess(env=settings))
        worker.enter(self._job.open, threads)
        return worker


def open_processes(count: int, job: Job) -> closing[WorkerProcesses]:
    return closing(WorkerProcesses(count, job))
