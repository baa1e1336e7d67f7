"""Lanes for a CPU: threads that each have their own copy of the model, and cores of their own.

One clip uses many cores poorly, and threads start at once, where a process takes seconds.
"""

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import replace
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from threadpoolctl import ThreadpoolController

from cabinbench.bench.evaluation.evaluator import Evaluator
from cabinbench.bench.evaluation.executors.lanes import Abandoned, LaneJob, Lanes, relayed
from cabinbench.bench.evaluation.executors.sizing import Sizing
from cabinbench.core.errors import cause_of
from cabinbench.core.protocols import Backend, CopyableBackend, Logits
from cabinbench.runtime.threads import opencv_on_one_thread

if TYPE_CHECKING:
    from cabinbench.models.network import Network

_log = logging.getLogger(__name__)


def open_threads(evaluator: Evaluator, sizing: Sizing, held: ExitStack) -> "ThreadLanes | None":
    """None if the model can't be copied. `held` closes the copies."""
    try:
        return ThreadLanes(evaluator, sizing, held)
    except Exception as error:  # copying the user's module may raise anything
        _log.info("clips are judged one at a time, as the model has no copy: %s", cause_of(error))
        return None


class ThreadLanes(Lanes):
    def __init__(self, evaluator: Evaluator, sizing: Sizing, held: ExitStack) -> None:
        self.room = 2 * sizing.lanes  # so that none waits for a job
        self._sizing, self._stopped, self._original = sizing, threading.Event(), evaluator
        self._blas = ThreadpoolController().select(user_api="blas")
        self._idle: SimpleQueue[Evaluator] = SimpleQueue()
        for _ in range(sizing.lanes):
            self._idle.put(self._copy(held))

    def _copy(self, held: ExitStack) -> Evaluator:
        original, stopped = self._original, self._stopped

        def check(*_: object) -> None:
            if stopped.is_set():
                raise Abandoned

        def unless_stopped(call: Callable[[], Logits]) -> Logits:
            check()
            return call()

        def backend(shared: Backend) -> Backend:
            assert isinstance(shared, CopyableBackend)
            return held.enter_context(shared.copy_for_thread(self._sizing.lane_threads))

        def network(shared: "Network") -> "Network":
            from cabinbench.models.accelerate.quick_network import copy_with_quick

            copies = copy_with_quick(shared, make=original.repeats_gradients)
            for copy in set(copies):
                copy.register_forward_pre_hook(check)
            return copies[0]

        engines = [replace(e, backend=backend(e.backend)) for e in original.engines]
        lane = original.in_lane([relayed(engine, unless_stopped) for engine in engines])
        if original.source_model:
            lane = replace(lane, source_model=backend(original.source_model))
        if not original.uses_gradients:
            return lane
        own, lowered = (
            network(original.network),
            {p: network(n) for p, n in original.lowered.items()},
        )
        return replace(lane, load_network=lambda: own, load_lowered=lambda: lowered)

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Lanes would set and restore these global settings in any order, so all get them here."""
        self._stopped.clear()
        self._done: SimpleQueue[Future[Any]] = SimpleQueue()
        torch = sys.modules["torch"] if self._sizing.torch_threads else None
        # Asking makes a new thread take on the process's count of threads.
        initializer = torch.get_num_threads if torch else None
        self._pool = ThreadPoolExecutor(self._sizing.lanes, "cabinbench", initializer)
        with ExitStack() as settings:
            settings.enter_context(self._blas.limit(limits=1))
            settings.enter_context(opencv_on_one_thread())
            if torch:
                settings.enter_context(redirect_stdout(sys.stderr))
                settings.enter_context(torch.backends.cudnn.flags())
            settings.callback(self._pool.shutdown, cancel_futures=True)
            settings.callback(self._stopped.set)
            yield

    def _start(self, job: LaneJob[Any]) -> None:
        self._pool.submit(self._in_a_lane, job).add_done_callback(self._done.put)

    def _in_a_lane(self, job: LaneJob[Any]) -> Any:
        evaluator = self._idle.get()
        try:
            return job(evaluator)
        finally:
            self._idle.put(evaluator)

    def _next_result(self) -> Any:
        return self._done.get().result()
