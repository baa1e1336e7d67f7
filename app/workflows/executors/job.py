"""All that a worker needs to judge clips exactly as the process that sent them would."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from cabinbench.attacks.base import Attack
from cabinbench.bench.clip_work import ClipReader, InProcess
from cabinbench.bench.evaluation import Evaluation
from cabinbench.bench.judge import Judge
from cabinbench.bench.suites.plan import Defended
from cabinbench.core.bundle import Bundle, save_bundle
from cabinbench.core.errors import InputError
from cabinbench.core.extras import require
from cabinbench.device_profiles.host import describe_host
from cabinbench.workflows.engines import EngineChoice, open_engines
from cabinbench.workflows.subject import ExportOptions, Subject


def describe_device(judges: Sequence[Judge]) -> dict[str, str]:
    """What must agree between two machines, or two days, for their verdicts to be pooled."""
    info = judges[0].engine.info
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
    model: Bundle | Path
    source: Path | None
    options: ExportOptions
    choice: EngineChoice
    attacks: Mapping[str, Attack]
    defences: Mapping[str, Defended]
    seed: int
    reader: ClipReader
    device: dict[str, str]
    crafting: dict[str, str]
    torch_threads: int | None
    """PyTorch picks its kernels, and so its rounding, by how many it has."""

    @classmethod
    def like(cls, here: InProcess, subject: Subject, choice: EngineChoice) -> "Job":
        """The engines go with it, so that no worker exports or builds a slightly other one."""
        evaluation, judges = here.evaluation, here.evaluation.judges
        is_exported = choice.runs_bundle(subject)
        source = subject.source
        if is_exported:  # a bundle needs its source only for gradients
            source = (subject.source or subject) if evaluation.network else None
        uses_torch = evaluation.network is not None or choice.backend.startswith("torch")
        return cls(
            model=subject.bundle if is_exported else subject.path.absolute(),
            source=source.path.absolute() if source else None,
            options=ExportOptions(subject.options.precisions),
            choice=replace(
                choice,
                pins=tuple(judge.engine.info.hash for judge in judges),
                built={judge.engine.info.precision: judge.built for judge in judges if judge.built},
            ),
            attacks=evaluation.attacks,
            defences=evaluation.defences,
            seed=evaluation.seed,
            reader=here.reader,
            device=describe_device(judges),
            crafting=_describe_crafting(evaluation),
            torch_threads=import_module("torch").get_num_threads() if uses_torch else None,
        )

    @contextmanager
    def open(self, threads: int) -> Iterator[InProcess]:
        _check_alike(_board(), self.device)  # before another board's engine fails to load
        if self.torch_threads:
            require("torch", "this run")
            import_module("torch").set_num_threads(self.torch_threads)
        subject = self._subject()
        choice = replace(self.choice, spare_cores=max(0, describe_host().cores - threads))
        with open_engines(subject, choice) as judges:
            _check_alike(describe_device(judges), self.device)
            network = subject.crafting_network() if self.crafting else None
            evaluation = Evaluation(
                judges, self.attacks, self.seed, network, self.reader.stored, self.defences
            )
            _check_alike(_describe_crafting(evaluation), self.crafting)
            yield InProcess(evaluation, self.reader.fps)

    def _subject(self) -> Subject:
        if isinstance(self.model, Path):
            return Subject(self.model, source=self.source, options=self.options)
        with tempfile.TemporaryDirectory() as scratch:
            save_bundle(self.model, Path(scratch))
            return Subject(scratch, source=self.source, options=self.options)


def _check_alike(own: Mapping[str, str], wanted: Mapping[str, str]) -> None:
    for name, value in own.items():
        if value != wanted.get(name):
            raise InputError(
                f"its {name} is {value}, and the command's is {wanted.get(name)}; "
                "verdicts from unlike machines aren't pooled"
            )
