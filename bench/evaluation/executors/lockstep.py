"""Lanes for a GPU. Their clips take turns, so that their queries and gradients share batches.

Each clip runs the same code as it would alone, on a thread that serves as a coroutine. When all
wait for the model, the fullest batch runs. A clip that finishes makes room for the next.
"""

import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from threading import Thread, current_thread
from typing import TYPE_CHECKING, Any, NamedTuple

from cabinbench.attacks.base import Ask, SharedPass
from cabinbench.bench.evaluation.evaluator import Evaluator
from cabinbench.bench.evaluation.executors.lanes import Abandoned, LaneJob, Lanes, relayed
from cabinbench.bench.evaluation.executors.sizing import Sizing
from cabinbench.core.errors import EngineError
from cabinbench.engines.batching import Batcher, QueryBatcher
from cabinbench.engines.engine import Engine

if TYPE_CHECKING:
    from cabinbench.models.network import Network


class _Asked(NamedTuple):
    batcher: Batcher[Any, Any] | None
    request: Any
    """With no batcher, a function to call at once."""


class _Lane(Thread):
    """It runs only while the thread that started it waits."""

    def __init__(self, job: Callable[[], Any]) -> None:
        super().__init__(name="cabinbench", daemon=True)
        self._job = job
        self.answers: SimpleQueue[Any] = SimpleQueue()
        self.told: SimpleQueue[_Asked | BaseException | None] = SimpleQueue()

    def run(self) -> None:
        try:
            self.result = self._job()
            self.told.put(None)
        except BaseException as error:
            self.told.put(error)


def _ask(batcher: Batcher[Any, Any] | None, request: Any) -> Any:
    lane = current_thread()
    assert isinstance(lane, _Lane), "only a lane's own thread may use its evaluator"
    lane.told.put(_Asked(batcher, request))
    if isinstance(answer := lane.answers.get(), BaseException):
        raise answer
    return answer


class Lockstep(Lanes):
    """The engines run only on the thread that calls `map`, as a TensorRT engine must."""

    def __init__(self, evaluator: Evaluator, sizing: Sizing) -> None:
        self._gradient_batch = sizing.gradient_batch
        self._batchers: dict[object, Batcher[Any, Any]] = {
            engine.info.name: QueryBatcher(engine.backend, replace(engine.batching, size=size))
            for engine, size in zip(evaluator.engines, sizing.query_batches, strict=True)
            if size > 1
        }
        self.room = sizing.largest_batch
        engines = [relayed(engine, partial(_ask, None)) for engine in evaluator.engines]
        self._evaluator = evaluator.in_lane(engines, batches=self)
        self._lanes: set[_Lane] = set()
        self._waiting: dict[Batcher[Any, Any], deque[tuple[_Lane, Any]]] = defaultdict(deque)
        self._results: deque[Any] = deque()

    def shared_queries(self, engine: Engine) -> Ask | None:
        batcher = None if engine.defence else self._batchers.get(engine.info.name)
        return partial(_ask, batcher) if batcher else None

    def shared_pass(self, network: "Network") -> SharedPass | None:
        if self._gradient_batch == 1 or network.one_at_a_time:
            return None
        from cabinbench.engines.gradient_batches import GradientBatcher, PassRequest

        if network not in self._batchers:
            self._batchers[network] = GradientBatcher(network, self._gradient_batch)
        return lambda pixels, loss: _ask(self._batchers[network], PassRequest(pixels, loss))

    @contextmanager
    def _working(self) -> Iterator[None]:
        try:
            yield
        finally:
            with redirect_stdout(sys.stderr):
                for lane in self._lanes:
                    lane.answers.put(Abandoned())
                    lane.join(1)  # after an interrupt, one may be in the midst of its own work
            for unfinished in (self._lanes, self._waiting, self._results):
                unfinished.clear()

    def _start(self, job: LaneJob[Any]) -> None:
        self._lanes.add(lane := _Lane(partial(job, self._evaluator)))
        self._follow(lane, lane.start)

    def _next_result(self) -> Any:
        while not self._results:
            batcher, waiting = max(self._waiting.items(), key=lambda each: len(each[1]))
            served = [waiting.popleft() for _ in range(min(batcher.size, len(waiting)))]
            answers = batcher.answer([request for _, request in served])
            for (lane, _), answer in zip(served, answers, strict=True):
                self._follow(lane, partial(lane.answers.put, answer))
        return self._results.popleft()

    def _follow(self, lane: _Lane, wake: Callable[[], None]) -> None:
        """Let the lane run until it ends or needs a batch."""
        # Lanes leave their own redirections in any order, so each must find the same stream.
        with redirect_stdout(sys.stderr):
            wake()
            while isinstance(told := lane.told.get(), _Asked) and told.batcher is None:
                try:
                    lane.answers.put(told.request())
                except EngineError as error:
                    lane.answers.put(error)
        if isinstance(told, _Asked) and told.batcher:
            self._waiting[told.batcher].append((lane, told.request))
            return
        self._lanes.remove(lane)
        if isinstance(told, BaseException):
            raise told
        self._results.append(lane.result)
