"""All that a worker needs to judge clips exactly as the process that sent them would."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import version

from cabinbench.attacks.base import Attack
from cabinbench.bench.evaluation.clip_work import ClipReader, InProcess
from cabinbench.bench.evaluation.evaluator import Evaluation
from cabinbench.bench.suites.plan import Defended
from cabinbench.core.errors import InputError
from cabinbench.core.extras import require
from cabinbench.device_profiles.host import describe_host
from cabinbench.engines.engine import Engine
from cabinbench.engines.loader import EngineLoader


def describe_device(engines: Sequence[Engine]) -> dict[str, str]:
    """What must agree between two machines, or two days, for their verdicts to be pooled."""
    info = engines[0].backend.info
    return {**_board(), "device": info.device, **info.versions}


def _board() -> dict[str, str]:
    jetson = describe_host().jetson
    return {
        "cabinbench": version("cabinbench"),
        "Jetson module": jetson.module if jetson else "none",
    }


def _describe_crafting(evaluation: Evaluation) -> dict[str, str]:
    if (network := evaluation.network) is None:
        return {}
    return {"weights": network.fingerprint()[:12], "device for gradients": network.device_name}


@dataclass(frozen=True)
class Job:
    loader: EngineLoader
    attacks: Mapping[str, Attack]
    defences: Mapping[str, Defended]
    seed: int
    reader: ClipReader
    device: dict[str, str]
    crafting: dict[str, str]
    torch_threads: int | None
    """PyTorch picks its kernels, and so its rounding, by how many it has."""

    @classmethod
    def like(cls, here: InProcess, loader: EngineLoader) -> "Job":
        """The engines go with it, so that no worker exports or builds a slightly other one."""
        evaluation, engines = here.evaluation, here.evaluation.engines
        uses_torch = evaluation.network is not None or loader.runs_pytorch
        return cls(
            loader=loader.for_worker(engines, gradients=evaluation.network is not None),
            attacks=evaluation.attacks,
            defences=evaluation.defences,
            seed=evaluation.seed,
            reader=here.reader,
            device=describe_device(engines),
            crafting=_describe_crafting(evaluation),
            torch_threads=import_module("torch").get_num_threads() if uses_torch else None,
        )

    @contextmanager
    def open(self, threads: int) -> Iterator[InProcess]:
        _check_alike(_board(), self.device)  # before another board's engine fails to load
        if self.torch_threads:
            require("torch", "this run")
            import_module("torch").set_num_threads(self.torch_threads)
        spare_cores = max(0, describe_host().cores - threads)
        with self.loader.open_all(spare_cores=spare_cores) as engines:
            _check_alike(describe_device(engines), self.device)
            network = self.loader.model.crafting_network() if self.crafting else None
            evaluation = Evaluation(
                engines, self.attacks, self.seed, network, self.reader.stored, self.defences
            )
            _check_alike(_describe_crafting(evaluation), self.crafting)
            yield InProcess(evaluation, self.reader.fps)


def _check_alike(own: Mapping[str, str], wanted: Mapping[str, str]) -> None:
    for name, value in own.items():
        if value != wanted.get(name):
            raise InputError(
                f"its {name} is {value}, and the command's is {wanted.get(name)}; "
                "verdicts from unlike machines aren't pooled"
            )
