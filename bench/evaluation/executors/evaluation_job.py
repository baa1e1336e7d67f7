"""An evaluation as a worker gets it, and the lanes that a process judges its clips in."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import cloudpickle

from cabinbench.bench.evaluation.evaluator import Evaluator
from cabinbench.bench.evaluation.executors.job import WorkerSetup, check_alike
from cabinbench.bench.evaluation.executors.lanes import Lanes, OneLane
from cabinbench.bench.evaluation.executors.lockstep import Lockstep
from cabinbench.bench.evaluation.executors.sizing import Sizing
from cabinbench.bench.evaluation.executors.threads import open_threads
from cabinbench.bench.evaluation.executors.videos import VideoJudge
from cabinbench.bench.evaluation.outcomes import PendingVideo
from cabinbench.engines.loader import EngineLoader


def open_lanes(evaluator: Evaluator, sizing: Sizing, held: ExitStack) -> Lanes:
    if sizing.largest_batch > 1:
        return Lockstep(evaluator, sizing)
    threads = open_threads(evaluator, sizing, held) if sizing.lanes > 1 else None
    return threads or OneLane(evaluator)


def _describe_gradients(evaluator: Evaluator) -> dict[str, str]:
    if not evaluator.uses_gradients:
        return {}
    return {
        "weights": evaluator.network.fingerprint()[:12],
        "device for gradients": evaluator.network.device_name,
        "choice of graphs for gradients": ", ".join(evaluator.lowered) or "none",
    }


@dataclass(frozen=True)
class EvaluationJob:
    setup: WorkerSetup
    settings: bytes
    """The plan, the seed and the saved clips. They unpickle only once the worker is set up."""
    sizing: Sizing
    gradients: dict[str, str]
    """What the worker's network must be like."""
    with_source: bool

    @classmethod
    def like(
        cls,
        evaluator: Evaluator,
        loader: EngineLoader,
        sizing: Sizing,
        *,
        with_source: bool = False,
    ) -> "EvaluationJob":
        """`with_source` has the worker run the PyTorch model on each clean clip too."""
        with_source = with_source and bool(evaluator.source_model)
        code = evaluator.plan.user_code().values()
        needs_network = evaluator.uses_gradients or with_source
        return cls(
            WorkerSetup.like(loader, evaluator.engines, code, needs_network=needs_network),
            cloudpickle.dumps((evaluator.plan, evaluator.seed, evaluator.saved)),
            sizing,
            _describe_gradients(evaluator),
            with_source,
        )

    @contextmanager
    def open(self, threads: int) -> Iterator[VideoJudge]:
        loader = self.setup.loader
        with self.setup.open(threads) as engines, ExitStack() as held:
            plan, seed, saved = cloudpickle.loads(self.settings)
            source = held.enter_context(loader.open_source_model()) if self.with_source else None
            evaluator = Evaluator.for_model(loader.model, engines, plan, seed, saved, source)
            check_alike(_describe_gradients(evaluator), self.gradients)
            lanes = open_lanes(evaluator, self.sizing.for_worker(threads), held)
            yield VideoJudge(evaluator, lanes, threads)

    def name_of(self, task: Sequence[PendingVideo]) -> str:
        return task[0].entry.path
