"""The table of back ends, and opening one on a model. None is used before it is checked."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from cabinbench.attacks.defences import parse_defence
from cabinbench.core.errors import EngineError, InputError, suggest
from cabinbench.core.model.bundle import Bundle, GraphEntry
from cabinbench.core.model.description import Precision
from cabinbench.core.model.probes import make_probes
from cabinbench.core.options import EngineOptions
from cabinbench.core.progress import no_progress
from cabinbench.device_profiles.host import describe_host
from cabinbench.device_profiles.profiles import Profile, load_profile
from cabinbench.engines import tensorrt as tensorrt_engines
from cabinbench.engines.batching import Batching, batching_on_gpu
from cabinbench.engines.engine import Engine
from cabinbench.engines.model_source import ExportOptions, ModelSource, parse_precisions
from cabinbench.engines.variants import faster_graph
from cabinbench.runtime.agreement import check_agreement, check_consistency
from cabinbench.runtime.backends.onnx_runtime import OnnxRuntimeBackend, check_onnx_runtime
from cabinbench.runtime.backends.tensorrt.gpu import find_gpu


@dataclass(frozen=True)
class EngineLoader:
    """All that it takes to open a model's engines, in this process or in another."""

    model: ModelSource
    backend: str
    profile: Profile
    pins: tuple[str, ...] = ()
    spare_cores: int = 0
    """Cores that the engine's threads leave free."""
    built: Mapping[str, bytes] = field(default_factory=dict)
    """TensorRT engines by precision, which another process has built."""

    @classmethod
    def from_options(
        cls, model: str | Path, options: EngineOptions, source: str | Path | None = None
    ) -> "EngineLoader":
        """Checks the options. Nothing is loaded, exported or built until an engine is opened."""
        export = ExportOptions(parse_precisions(options.get("precision")))
        progress = options.get("progress", no_progress)
        found = ModelSource(model, source=source, options=export, progress=progress)
        on_tensorrt = found.own_engine or describe_host().jetson
        backend = options.get("backend") or ("tensorrt" if on_tensorrt else "onnxruntime")
        if backend not in BACKENDS:
            raise InputError(f"unknown back end '{backend}'; {suggest(backend, BACKENDS)}")
        if found.own_engine and backend != "tensorrt":
            raise InputError(f"{found.path} names a TensorRT engine, which {backend} can't run")
        profile = choose_profile(options.get("profile"), for_tensorrt=backend == "tensorrt")
        return cls(found, backend, profile, parse_pins(options.get("pins", ())))

    @property
    def runs_pytorch(self) -> bool:
        """Whether the back end runs the source model, and not an exported graph."""
        return self.backend.startswith("torch")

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
            built={engine.info.precision: engine.built for engine in engines if engine.built},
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
        """One for each precision, on the back end that was asked for and never on another."""
        model, loader = self.model, replace(self, spare_cores=spare_cores)
        with ExitStack() as held:
            opener = BACKENDS[self.backend]
            engines = [held.enter_context(opener(model, p, loader)) for p in model.precisions]
            for info in (engine.info for engine in engines):
                if self.pins and not info.hash.startswith(self.pins):
                    raise EngineError(f"{info.name} has the hash {info.hash}, which isn't pinned")
            if model.source and not model.own_engine:
                model.require_network("--source")
                _ = model.network  # loading it checks it
            yield engines


def parse_pins(pins: Sequence[str]) -> tuple[str, ...]:
    for pin in pins:
        if not re.fullmatch("[0-9a-f]{12,64}", pin.lower()):
            raise InputError(f"--pin {pin}: give an engine's hash, or its first 12 digits or more")
    return tuple(pin.lower() for pin in pins)


def choose_profile(named: str | Path | None, *, for_tensorrt: bool) -> Profile:
    """The one that was named, or else this machine's."""
    if named is None:
        jetson = describe_host().jetson
        named = jetson.profile if jetson else "workstation-gpu" if for_tensorrt else "cpu"
    return load_profile(named)


def _onnx_runtime(
    subject: ModelSource, precision: Precision, loader: EngineLoader, *, cuda: bool
) -> AbstractContextManager[Engine]:
    check_onnx_runtime(cuda=cuda)
    import onnxruntime

    bundle = subject.bundle
    graphs = bundle.variants(precision)
    pinned = [graph for graph in graphs if graph.sha256.startswith(loader.pins)]
    opener = partial(_open_graph, bundle, cuda=cuda, spare_cores=loader.spare_cores)
    device = [describe_host().processor, cuda, onnxruntime.__version__]
    return opener(faster_graph(pinned or graphs, device, opener, bundle))


@contextmanager
def _open_graph(
    bundle: Bundle, graph: GraphEntry, *, cuda: bool, spare_cores: int
) -> Iterator[Engine]:
    precision = graph.precision
    simulated = (
        f"ONNX Runtime only simulates {precision}. TensorRT's verdicts may differ, and this "
        "latency says nothing of its speed.",
    )
    with OnnxRuntimeBackend(
        bundle.files[graph.file],
        bundle.card,
        precision=precision,
        cuda=cuda,
        spare_cores=spare_cores,
    ) as backend:
        check_agreement(backend, bundle.probes, graph, against="the bundle")
        cautions: tuple[str, ...] = () if precision == "fp32" else simulated
        if bundle.manifest.source_precision == "int8":
            cautions += ("its calibration clips are unknown, and may be among these.",)
        yield Engine(
            backend,
            bundle.card,
            cautions,
            bundle.calibrated_on(precision),
            batching=batching_on_gpu(bundle.card.clip) if cuda else Batching(),
            variant=graph.variant,
        )


@contextmanager
def _torch(
    subject: ModelSource, precision: Precision, loader: EngineLoader, *, cuda: bool
) -> Iterator[Engine]:
    if subject.options.precisions not in (None, ("fp32",)):
        raise InputError("the torch back end runs fp32 only; leave out --precision")
    subject.require_network("the torch back end")
    from cabinbench.models.torch_backend import TorchBackend, check_torch_cuda

    if cuda:
        check_torch_cuda()
    with TorchBackend(subject.network, cuda=cuda) as backend:
        check_consistency(backend, make_probes(subject.card.clip), "fp32", batch=1)
        batching = batching_on_gpu(subject.card.clip) if cuda else Batching()
        yield Engine(backend, subject.network.card, batching=batching)


def _tensorrt(
    subject: ModelSource, precision: Precision, loader: EngineLoader
) -> AbstractContextManager[Engine]:
    gpu = find_gpu()
    if subject.own_engine:
        return tensorrt_engines.open_own(subject, subject.own_engine)
    bundle, pins = subject.bundle, loader.pins
    if plan := loader.built.get(precision):
        return tensorrt_engines.open_checked(bundle, bundle.variants(precision)[0], plan)
    graph, slot = tensorrt_engines.choose_slot(
        bundle, precision, loader.profile, gpu, pins, subject.progress
    )
    return tensorrt_engines.open_built(bundle, graph, slot, pins, subject.progress)


BACKENDS: dict[
    str, Callable[[ModelSource, Precision, EngineLoader], AbstractContextManager[Engine]]
] = {
    "onnxruntime": partial(_onnx_runtime, cuda=False),
    "onnxruntime-cuda": partial(_onnx_runtime, cuda=True),
    "tensorrt": _tensorrt,
    "torch": partial(_torch, cuda=False),
    "torch-cuda": partial(_torch, cuda=True),
}
