"""Choosing a back end and a device profile, and opening a model's engines on them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from inspect import isabstract
from pathlib import Path

from cabinbench.attacks.specs import parse_defence
from cabinbench.core.errors import EngineError, InputError
from cabinbench.core.model.source_section import Precision
from cabinbench.core.options import EngineOptions
from cabinbench.core.progress import no_progress
from cabinbench.core.protocols import Backend
from cabinbench.core.registry import canonical, look_up
from cabinbench.device_profiles.host import describe_host
from cabinbench.device_profiles.profiles import Profile, load_profile
from cabinbench.engines import onnx_runtime, tensorrt, torch  # noqa: F401  they register themselves
from cabinbench.engines.engine import Engine
from cabinbench.engines.in_memory import ModelLike
from cabinbench.engines.model_source import ExportOptions, ModelSource, parse_precisions
from cabinbench.engines.opener import BuiltPlans, EngineOpener, EngineRequest


@dataclass(frozen=True)
class EngineLoader:
    """All that it takes to open a model's engines, in this process or in another."""

    model: ModelSource
    opener: EngineOpener
    profile: Profile
    pins: tuple[str, ...] = ()
    built: BuiltPlans = field(default_factory=dict)
    """TensorRT engines that another process has built."""
    checked_before: bool = False
    """The pinned engines have just passed their check on this machine, so a brief one will do."""

    @classmethod
    def from_options(
        cls, model: ModelLike, options: EngineOptions, source: ModelLike | None = None
    ) -> "EngineLoader":
        """Check the options. Nothing is loaded, exported or built until an engine is opened."""
        export = ExportOptions(parse_precisions(options.get("precision")))
        progress = options.get("progress", no_progress)
        found = ModelSource(model, source=source, options=export, progress=progress)
        on_tensorrt = found.own_engine or describe_host().jetson
        default = "tensorrt" if on_tensorrt else "onnxruntime"
        opener = find_opener(options.get("backend") or default)
        for_tensorrt = opener.name == "tensorrt"
        if found.own_engine and not for_tensorrt:
            raise InputError(f"{found.path} names a TensorRT engine, which {opener.name} can't run")
        profile = choose_profile(options.get("profile"), for_tensorrt=for_tensorrt)
        return cls(found, opener, profile, parse_pins(options.get("pins", ())))

    @property
    def backend(self) -> str:
        return self.opener.name

    @property
    def runs_pytorch(self) -> bool:
        """Whether the back end runs the source model, and not an exported graph."""
        return self.opener.runs_pytorch

    @property
    def runs_bundle(self) -> bool:
        return not (self.runs_pytorch or self.model.own_engine)

    def for_worker(self, engines: Sequence[Engine], *, gradients: bool = False) -> "EngineLoader":
        """A loader that can be pickled, and opens these very engines without exporting or building
        them again. With `gradients`, it can load the PyTorch model too.
        """
        return replace(
            self,
            model=self.model.for_worker(exported=self.runs_bundle, gradients=gradients),
            pins=tuple(engine.info.hash for engine in engines),
            built={(e.info.precision, e.variant): e.built for e in engines if e.built},
        )

    @contextmanager
    def open(self, *, defence: str | None = None, spare_cores: int = 0) -> Iterator[Engine]:
        """Open the one engine of a command. With `defence`, a SPEC, that stands in front of it."""
        parsed = parse_defence(defence) if defence else None
        if len(self.model.precisions) > 1:
            raise InputError("this command runs one engine; give one --precision")
        with self.open_all(spare_cores=spare_cores) as (engine,):
            yield engine.behind(defence, parsed) if defence and parsed else engine

    @contextmanager
    def open_all(self, *, spare_cores: int = 0) -> Iterator[list[Engine]]:
        """Open an engine for each precision, on the back end that was asked for and no other."""
        model = self.model
        with ExitStack() as held:
            engines = [held.enter_context(self.open_at(p, spare_cores)) for p in model.precisions]
            if model.source and not model.own_engine:
                model.require_network("--source")
                _ = model.network  # loading it checks it
            yield engines

    def open_source_model(self) -> AbstractContextManager[Backend | None]:
        """The PyTorch model to compare the engines' answers with, unless they are that model."""
        if self.runs_pytorch or not self.model.has_network:
            return nullcontext()
        from cabinbench.models.torch_backend import TorchBackend

        return TorchBackend(self.model.network)

    @contextmanager
    def open_at(self, precision: Precision, spare_cores: int = 0) -> Iterator[Engine]:
        """Open the engine of one precision, and refuse it if it isn't among the pinned ones."""
        request = EngineRequest(
            self.model,
            precision,
            self.profile,
            self.pins,
            spare_cores,
            self.built,
            self.checked_before,
        )
        with self.opener.open(request) as engine:
            info = engine.info
            if self.pins and not info.hash.startswith(self.pins):
                raise EngineError(f"{info.name} has the hash {info.hash}, which isn't pinned")
            yield engine


def find_opener(backend: str) -> EngineOpener:
    """The opener of the back end with this name, whether it is ours or an installed package's."""
    found = look_up(backend, "back end")
    if not (isinstance(found, type) and issubclass(found, EngineOpener)) or isabstract(found):
        raise InputError(f"the back end '{backend}' must subclass BackendPlugin, and have a 'load'")
    return found(canonical(backend))


def parse_pins(pins: Sequence[str]) -> tuple[str, ...]:
    for pin in pins:
        if not re.fullmatch("[0-9a-f]{12,64}", pin.lower()):
            raise InputError(f"--pin {pin}: give an engine's hash, or its first 12 digits or more")
    return tuple(pin.lower() for pin in pins)


def choose_profile(named: str | Path | None, *, for_tensorrt: bool) -> Profile:
    """Load the device profile that was named, or else this machine's."""
    if named is None:
        jetson = describe_host().jetson
        named = jetson.profile if jetson else "workstation-gpu" if for_tensorrt else "cpu"
    return load_profile(named)
