"""All that a worker needs to open the engines exactly as the process that sent them would."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import version
from typing import Any, Protocol

from cabinbench.attacks.configurable import UserCode
from cabinbench.attacks.user_defined import load_again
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


def check_alike(own: Mapping[str, str], expected: Mapping[str, str]) -> None:
    for name, value in own.items():
        if value != expected.get(name):
            raise InputError(
                f"its {name} is {value}, and the command's is {expected.get(name)}; "
                "verdicts from unlike machines aren't pooled"
            )


@dataclass(frozen=True)
class WorkerSetup:
    loader: EngineLoader
    user_files: list[UserCode]
    expected: dict[str, str]
    """What the worker's machine must be like."""
    torch_threads: int | None
    """PyTorch picks its kernels, and so its rounding, by how many threads it has."""

    @classmethod
    def like(
        cls,
        loader: EngineLoader,
        engines: Sequence[Engine],
        user_code: Iterable[UserCode],
        *,
        needs_network: bool = False,
    ) -> "WorkerSetup":
        uses_torch = needs_network or loader.runs_pytorch
        return cls(
            loader.for_worker(engines, gradients=needs_network),
            [code for code in user_code if code.file],
            describe_device(engines),
            import_module("torch").get_num_threads() if uses_torch else None,
        )

    @contextmanager
    def open(self, threads: int) -> Iterator[list[Engine]]:
        """Load the user's files and open the engines, if this machine is like the command's."""
        for code in self.user_files:
            load_again(code)
        check_alike(_describe_board(), self.expected)  # before another board's engine fails to load
        if self.torch_threads:
            require("torch", "this run")
            import_module("torch").set_num_threads(self.torch_threads)
        with self.loader.open_all(spare_cores=max(0, describe_host().cores - threads)) as engines:
            check_alike(describe_device(engines), self.expected)
            yield engines
