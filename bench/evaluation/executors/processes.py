"""Judging clips or drives in worker processes on this machine."""

import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any

import cloudpickle

from cabinbench.bench.evaluation.executors.job import Job
from cabinbench.core.children import ChildDiedError, ChildProcess
from cabinbench.core.errors import EngineError
from cabinbench.device_profiles.limits import usable_cores

TRIES = 3


class WorkerProcesses:
    """Each worker starts when it is first needed, and again if it has died."""

    def __init__(self, count: int) -> None:
        self.count, self._pool, self._children = count, ThreadPoolExecutor(count), ExitStack()
        self._starting, self._is_closed = threading.Lock(), False
        self._idle: SimpleQueue[ChildProcess] = SimpleQueue()

    def take_on(self, job: Job) -> "WorkerProcesses":
        """The job is pickled here and once, since a model in memory can't be on several threads."""
        self._job, self._pickled = job, cloudpickle.dumps(job)
        return self

    def start_all(self) -> None:
        for worker in self._pool.map(lambda _: self._start_worker(), range(self.count)):
            self._idle.put(worker)

    def map(self, tasks: Iterable[Any]) -> Iterator[Any]:
        """Yield each task's result as it finishes. Those that succeeded come before an error."""
        jobs = (self._pool.submit(self._judge, task) for task in tasks)
        pending = set(islice(jobs, 2 * self.count))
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
                worker = self._idle_worker() or self._start_worker()
                result = worker.call_method("judge", task)
            except ChildDiedError:
                continue
            self._idle.put(worker)
            return result
        raise EngineError(
            f"a worker died {TRIES} times on {self._job.name_of(task)}; memory may be short, "
            "so try fewer --workers"
        )

    def _idle_worker(self) -> ChildProcess | None:
        try:
            return self._idle.get_nowait()
        except Empty:
            return None

    def _start_worker(self) -> ChildProcess:
        threads = max(1, usable_cores() // self.count)
        settings = {"OMP_NUM_THREADS": str(threads), "OMP_WAIT_POLICY": "PASSIVE"}
        with self._starting:
            if self._is_closed:
                raise EngineError("the run was stopped")
            worker = self._children.enter_context(ChildProcess(env=settings))
        worker.enter(_open_job, self._pickled, threads)
        return worker


def _open_job(pickled: bytes, threads: int) -> Any:
    return cloudpickle.loads(pickled).open(threads)
