"""All that a worker needs to judge clips exactly as the process that sent them would."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import version
from typing import Any, Protocol

import cloudpickle

from cabinbench.attacks.configurable import UserCode
from cabinbench.attacks.user_defined import load_again
from cabinbench.bench.evaluation.evaluator import Evaluator
from cabinbench.bench.evaluation.outcomes import PendingVideo
from cabinbench.core.errors import InputError
from cabinbench.core.extras import require
from cabinbench.device_profiles.host import describe_host
from cabinbench.engines.engine import Engine
from cabinbench.engines.loader import EngineLoader


class Job(Protocol):
    """What is sent to each worker once. Its tasks are groups of clips, or drives."""

    def open(self, threads: int) -> AbstractContextManager[Any]:
        """Give the worker's side, whose method `judge` takes one task."""

    def name_of(self, task: Any) -> str: ...


def describe_device(engines: Sequence[Engine]) -> dict[str, str]:
    """What must agree between two machines, or two days, for their verdicts to be pooled."""
    return {**_describe_board(), "device": engines[0].info.device, **engines[0].info.versions}


def _describe_board() -> dict[str, str]:
    jetson = describe_host().jetson
    module = jetson.module if jetson else "none"
    return {"cabinbench": version("cabinbench"), "Jetson module": module}


def _describe_evaluator(evaluator: Evaluator) -> dict[str, str]:
    facts = describe_device(evaluator.engines)
    if evaluator.uses_gradients:
        network = evaluator.network
        facts |= {
            "weights": network.fingerprint()[:12],
            "device for gradients": network.device_name,
            "choice of graphs for gradients": ", ".join(evaluator.lowered) or "none",
        }
    return facts


@contextmanager
def open_alike(
    loader: EngineLoader, threads: int, expected: Mapping[str, str], torch_threads: int | None
) -> Iterator[list[Engine]]:
    """Open a worker's engines, if its machine is like the command's."""
    _check_alike(_describe_board(), expected)  # before another board's engine fails to load
    if torch_threads:
        require("torch", "this run")
        import_module("torch").set_num_threads(torch_threads)
    with loader.open_all(spare_cores=max(0, describe_host().cores - threads)) as engines:
        _check_alike(describe_device(engines), expected)
        yield engines


def _check_alike(own: Mapping[str, str], expected: Mapping[str, str]) -> None:
    for name, value in own.items():
        if value != expected.get(name):
            raise InputError(
                f"its {name} is {value}, and the command's is {expected.get(name)}; "
                "verdicts from unlike machines aren't pooled"
            )


@dataclass(frozen=True)
class WorkerJob:
    loader: EngineLoader
    user_files: list[UserCode]
    settings: bytes
    """The plan, the seed and the saved clips. They unpickle only once `user_files` are loaded."""
    expected: dict[str, str]
    """What the worker's machine and model must be like."""
    torch_threads: int | None
    """PyTorch picks its kernels, and so its rounding, by how many threads it has."""

    @classmethod
    def like(cls, evaluator: Evaluator, loader: EngineLoader) -> "WorkerJob":
        uses_torch = evaluator.uses_gradients or loader.runs_pytorch
        return cls(
            loader.for_worker(evaluator.engines, gradients=evaluator.uses_gradients),
            [code for code in evaluator.plan.user_code().values() if code.file],
            cloudpickle.dumps((evaluator.plan, evaluator.seed, evaluator.saved)),
            _describe_evaluator(evaluator),
            import_module("torch").get_num_threads() if uses_torch else None,
        )

    @contextmanager
    def open(self, threads: int) -> Iterator[Evaluator]:
        for code in self.user_files:
            load_again(code)
        with open_alike(self.loader, threads, self.expected, self.torch_threads) as engines:
            plan, seed, saved = cloudpickle.loads(self.settings)
            evaluator = Evaluator.for_model(self.loader.model, engines, plan, seed, saved)
            _check_alike(_describe_evaluator(evaluator), self.expected)
            yield evaluator

    def name_of(self, task: Sequence[PendingVideo]) -> str:
        return task[0].entry.path
