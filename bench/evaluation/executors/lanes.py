"""Running an evaluator's jobs in this process: one at a time, or several side by side."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from cabinbench.bench.evaluation.evaluator import Evaluator
from cabinbench.core.protocols import Backend, Clips, Logits
from cabinbench.engines.engine import Engine

Result = TypeVar("Result")
LaneJob = Callable[[Evaluator], Result]
"""It is given its lane's own evaluator, and must use no other."""


class Abandoned(BaseException):
    """Ends a job whose result nobody waits for any more."""


class Lanes(ABC):
    room: int
    """How many jobs may be under way."""

    @abstractmethod
    def _working(self) -> AbstractContextManager[object]:
        """Jobs run only inside this block. At its end, the unfinished ones are abandoned."""

    @abstractmethod
    def _start(self, job: LaneJob[Any]) -> None: ...

    @abstractmethod
    def _next_result(self) -> Any: ...

    def map(self, jobs: Iterable[LaneJob[Result] | None]) -> Generator[Result, None, None]:
        """Yield each result as soon as it is there. None in place of a job waits for one."""
        under_way = 0
        with self._working():
            for job in jobs:
                if job:
                    self._start(job)
                    under_way += 1
                if under_way and (job is None or under_way >= self.room):
                    under_way -= 1
                    yield self._next_result()
            for _ in range(under_way):
                yield self._next_result()

    def run(self, jobs: Sequence[LaneJob[Result]]) -> list[Result]:
        """The results, in the order of their jobs."""

        def numbered(number: int, evaluator: Evaluator) -> tuple[int, Result]:
            return number, jobs[number](evaluator)

        with closing(self.map(partial(numbered, number) for number in range(len(jobs)))) as done:
            results = dict(done)
        return [results[number] for number in range(len(jobs))]


class OneLane(Lanes):
    """Each job runs on the caller's thread."""

    room = 1

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator

    def _working(self) -> AbstractContextManager[None]:
        return nullcontext()

    def _start(self, job: LaneJob[Any]) -> None:
        self._job = job

    def _next_result(self) -> Any:
        return self._job(self._evaluator)


class _Relayed:
    def __init__(self, backend: Backend, relay: Callable[[Callable[[], Logits]], Logits]) -> None:
        self._backend, self._relay = backend, relay
        self.info, self.stage_ms = backend.info, dict[str, float]()

    def run(self, clips: Clips) -> Logits:
        return self._relay(partial(self._backend.run, clips))

    def __enter__(self) -> "_Relayed":
        return self

    def __exit__(self, *error: object) -> None:
        return None


def relayed(engine: Engine, relay: Callable[[Callable[[], Logits]], Logits]) -> Engine:
    """The open engine, with each of its calls handed to `relay` to make."""
    return replace(engine, backend=_Relayed(engine.backend, relay))
