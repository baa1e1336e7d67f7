"""Moving a long job to worker processes, where this one can't keep the machine busy."""

import logging
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

from cabinbench.bench.evaluation.executors.job import Job
from cabinbench.bench.evaluation.executors.processes import WorkerProcesses
from cabinbench.core.errors import cause_of
from cabinbench.core.read_ahead import in_background
from cabinbench.device_profiles.memory import processes_that_fit

_SETTLING, _WORTHWHILE = 2, 30  # seconds: before the pace is believed, and of work left
_LEAST_GAIN = 1.33
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Handover:
    """The job starts in this process, and goes on there while workers start or if they can't."""

    make_job: Callable[[], Job]
    most_workers: Callable[[], int]
    """As far as the job itself can tell. The cores in use and the memory may allow fewer."""
    cores_each: int = 1
    clock: Callable[[], float] = time.monotonic
    cpu_clock: Callable[[], float] = time.process_time

    def map(
        self,
        tasks: Sequence[Any],
        here: Callable[[Iterable[Any]], Generator[Any, None, None]],
        there: Callable[[WorkerProcesses, Sequence[Any]], Iterator[Any]],
    ) -> Generator[Any, None, None]:
        began, used, taken = self.clock(), self.cpu_clock(), 0
        starting = None

        def until_workers_are_ready() -> Iterator[Any]:
            nonlocal taken
            while taken < len(tasks) and not (starting and starting.done() and starting.result()):
                taken += 1
                yield tasks[taken - 1]

        with ExitStack() as held:
            results = held.enter_context(closing(here(until_workers_are_ready())))
            for done, result in enumerate(results, start=1):
                yield result
                seconds, left = self.clock() - began, len(tasks) - taken
                if starting or seconds < _SETTLING or seconds / done * left < _WORTHWHILE:
                    continue
                count = min(self.most_workers(), processes_that_fit(), left)
                busy_cores = max(1, (self.cpu_clock() - used) / seconds)
                if count * self.cores_each >= _LEAST_GAIN * busy_cores and count > 1:
                    workers = held.enter_context(closing(WorkerProcesses(count)))
                    starting = self._start(workers)
            if taken < len(tasks):
                yield from there(workers, tasks[taken:])

    def _start(self, workers: WorkerProcesses) -> Any:
        """A future of whether they all started."""

        def attempt(step: Callable[[], object]) -> bool:
            try:
                step()
            except Exception as error:  # pickling or loading the user's model may raise anything
                _log.info("the job stays in one process: %s", cause_of(error))
                workers.close()
                return False
            return True

        has_job = attempt(lambda: workers.take_on(self.make_job()))
        return in_background(lambda: has_job and attempt(workers.start_all))
