"""Workers on this machine. Each ends by itself when its pipe closes, even if we are killed."""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from queue import SimpleQueue
from threading import Lock

from cabinbench.bench.evaluation.clip_work import Judged, Task
from cabinbench.bench.evaluation.executors.job import Job
from cabinbench.core.children import command_to_call, private_stdout
from cabinbench.core.errors import CabinbenchError, EngineError
from cabinbench.device_profiles.host import describe_host

TRIES = 3


class _Worker:
    """Started when it is first needed, and again if it dies."""

    def __init__(self, job: bytes, threads: int) -> None:
        self._job, self._threads, self._is_closed, self._starting = job, threads, False, Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def judge(self, group: Sequence[Task]) -> list[Judged]:
        for _ in range(TRIES):
            process, greeting = self._running()
            assert process.stdin and process.stdout
            try:
                process.stdin.write(greeting + pickle.dumps(group))
                process.stdin.flush()
                answer: list[Judged] | Exception = pickle.load(process.stdout)
            except (BrokenPipeError, EOFError, pickle.UnpicklingError):
                self._end()
                continue
            if isinstance(answer, Exception):
                raise answer
            return answer
        raise EngineError(
            f"a worker died {TRIES} times on {group[0].entry.path}; memory may be short, "
            "so try fewer --workers"
        )

    def close(self) -> None:
        self._is_closed = True
        self._end()

    def _running(self) -> tuple["subprocess.Popen[bytes]", bytes]:
        with self._starting:
            if self._is_closed:
                raise EngineError("the run was stopped")
            if self._process:
                return self._process, b""
            self._process = subprocess.Popen(
                command_to_call(serve),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ
                | {"OMP_NUM_THREADS": str(self._threads), "OMP_WAIT_POLICY": "PASSIVE"},
                start_new_session=True,
            )
            return self._process, pickle.dumps(self._threads) + self._job

    def _end(self) -> None:
        with self._starting:
            process, self._process = self._process, None
        if process:
            with suppress(BrokenPipeError), process:
                process.kill()


class Processes:
    def __init__(self, workers: Sequence[_Worker], pool: ThreadPoolExecutor) -> None:
        self._pool, self._ahead, self._idle = pool, 2 * len(workers), SimpleQueue[_Worker]()
        for worker in workers:
            self._idle.put(worker)

    def map(self, groups: Iterable[Sequence[Task]]) -> Iterator[list[Judged]]:
        left = iter(groups)
        pending = {self._pool.submit(self._judge, group) for group in islice(left, self._ahead)}
        while pending:
            done, pending = wait(pending, return_when=FIRST_COMPLETED)
            pending |= {self._pool.submit(self._judge, group) for group in islice(left, len(done))}
            yield from (
                future.result() for future in sorted(done, key=lambda f: bool(f.exception()))
            )

    def _judge(self, group: Sequence[Task]) -> list[Judged]:
        worker = self._idle.get()
        try:
            return worker.judge(group)
        finally:
            self._idle.put(worker)


@contextmanager
def open_processes(count: int, job: Job) -> Iterator[Processes]:
    pickled, threads = pickle.dumps(job), max(1, describe_host().cores // count)
    workers = [_Worker(pickled, threads) for _ in range(count)]
    with ThreadPoolExecutor(count) as pool, ExitStack() as held:
        for worker in workers:
            held.callback(worker.close)
        yield Processes(workers, pool)


def serve() -> None:
    requests = sys.stdin.buffer
    with suppress(EOFError, BrokenPipeError), private_stdout() as answers:
        threads, job = pickle.load(requests), pickle.load(requests)
        group = pickle.load(requests)
        try:
            with job.open(threads) as here:
                while True:
                    pickle.dump(here.judge(group), answers)
                    answers.flush()
                    group = pickle.load(requests)
        except (CabinbenchError, OSError, MemoryError) as error:
            pickle.dump(error, answers)
