"""The table of back ends, and opening one on a model. None is used before it is checked."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from cabinbench.bench.batching import Batching
from cabinbench.bench.judge import Judge
from cabinbench.core.bundle import Bundle, GraphEntry
from cabinbench.core.description import Precision
from cabinbench.core.errors import EngineError, InputError, suggest
from cabinbench.core.probes import make_probes
from cabinbench.core.progress import Progress
from cabinbench.device_profiles.host import describe_host
from cabinbench.device_profiles.profiles import Profile
from cabinbench.runtime.agreement import check_agreement, check_consistency
from cabinbench.runtime.backends.onnx_runtime import OnnxRuntimeBackend, check_onnx_runtime
from cabinbench.runtime.backends.tensorrt.gpu import find_gpu
from cabinbench.workflows import tensorrt_engines
from cabinbench.workflows.gpu_batching import batching_on_gpu
from cabinbench.workflows.options import choose_profile, parse_pins, parse_precisions
from cabinbench.workflows.subject import ExportOptions, Subject
from cabinbench.workflows.variants import faster_graph


@dataclass(frozen=True)
class EngineChoice:
    backend: str
    profile: Profile
    pins: tuple[str, ...] = ()
    spare_cores: int = 0
    built: Mapping[str, bytes] = field(default_factory=dict)
    """TensorRT engines by precision, which another process has built."""

    def runs_bundle(self, subject: Subject) -> bool:
        return not (self.backend.startswith("torch") or subject.own_engine)


def choose_engine(
    subject: Subject, backend: str | None, profile: str | Path | None, pins: Sequence[str]
) -> EngineChoice:
    if backend is None:
        backend = "tensorrt" if subject.own_engine or describe_host().jetson else "onnxruntime"
    if backend not in BACKENDS:
        raise InputError(f"unknown back end '{backend}'; {suggest(backend, BACKENDS)}")
    if subject.own_engine and backend != "tensorrt":
        raise InputError(f"{subject.path} names a TensorRT engine, which {backend} can't run")
    device = choose_profile(profile, for_tensorrt=backend == "tensorrt")
    return EngineChoice(backend, device, parse_pins(pins))


@dataclass(frozen=True)
class OneEngine:
    """For commands that run a single engine."""

    subject: Subject
    choice: EngineChoice

    @classmethod
    def of(
        cls,
        model: str | Path,
        *,
        backend: str | None,
        precision: str | None,
        profile: str | Path | None,
        pins: Sequence[str],
        source: str | Path | None = None,
        progress: Progress,
    ) -> "OneEngine":
        options = ExportOptions(parse_precisions(precision))
        subject = Subject(model, source=source, options=options, progress=progress)
        if len(subject.precisions) > 1:
            raise InputError("this command runs one engine; give one --precision")
        return cls(subject, choose_engine(subject, backend, profile, pins))

    @contextmanager
    def open(self, *, spare_cores: int = 0) -> Iterator[Judge]:
        with open_engines(self.subject, replace(self.choice, spare_cores=spare_cores)) as (judge,):
            yield judge


@contextmanager
def open_engines(subject: Subject, choice: EngineChoice) -> Iterator[list[Judge]]:
    """One for each precision, on the back end that was asked for and never on another."""
    with ExitStack() as held:
        opener = BACKENDS[choice.backend]
        judges = [held.enter_context(opener(subject, p, choice)) for p in subject.precisions]
        for info in (judge.engine.info for judge in judges):
            if choice.pins and not info.hash.startswith(choice.pins):
                raise EngineError(f"{info.name} has the hash {info.hash}, which isn't pinned")
        if subject.source and not subject.own_engine:
            subject.require_network("--source")
            _ = subject.network  # loading it checks it
        yield judges


def _onnx_runtime(
    subject: Subject, precision: Precision, choice: EngineChoice, *, cuda: bool
) -> AbstractContextManager[Judge]:
    check_onnx_runtime(cuda=cuda)
    import onnxruntime

    bundle = subject.bundle
    graphs = bundle.variants(precision)
    pinned = [graph for graph in graphs if graph.sha256.startswith(choice.pins)]
    opener = partial(_open_graph, bundle, cuda=cuda, spare_cores=choice.spare_cores)
    device = [describe_host().processor, cuda, onnxruntime.__version__]
    return opener(faster_graph(pinned or graphs, device, opener, bundle))


@contextmanager
def _open_graph(
    bundle: Bundle, graph: GraphEntry, *, cuda: bool, spare_cores: int
) -> Iterator[Judge]:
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
        yield Judge(
            backend,
            bundle.card,
            cautions,
            bundle.calibrated_on(precision),
            batching=batching_on_gpu(bundle.card.clip) if cuda else Batching(),
            variant=graph.variant,
        )


@contextmanager
def _torch(
    subject: Subject, precision: Precision, choice: EngineChoice, *, cuda: bool
) -> Iterator[Judge]:
    if subject.options.precisions not in (None, ("fp32",)):
        raise InputError("the torch back end runs fp32 only; leave out --precision")
    subject.require_network("the torch back end")
    from cabinbench.models.torch_backend import TorchBackend, check_torch_cuda

    if cuda:
        check_torch_cuda()
    with TorchBackend(subject.network, cuda=cuda) as backend:
        check_consistency(backend, make_probes(subject.card.clip), "fp32", batch=1)
        batching = batching_on_gpu(subject.card.clip) if cuda else Batching()
        yield Judge(backend, subject.network.card, batching=batching)


def _tensorrt(
    subject: Subject, precision: Precision, choice: EngineChoice
) -> AbstractContextManager[Judge]:
    gpu = find_gpu()
    if subject.own_engine:
        return tensorrt_engines.open_own(subject, subject.own_engine)
    bundle, pins = subject.bundle, choice.pins
    if plan := choice.built.get(precision):
        return tensorrt_engines.open_checked(bundle, bundle.variants(precision)[0], plan)
    graph, slot = tensorrt_engines.choose_slot(
        bundle, precision, choice.profile, gpu, pins, subject.progress
    )
    return tensorrt_engines.open_built(bundle, graph, slot, pins, subject.progress)


BACKENDS: dict[str, Callable[[Subject, Precision, EngineChoice], AbstractContextManager[Judge]]] = {
    "onnxruntime": partial(_onnx_runtime, cuda=False),
    "onnxruntime-cuda": partial(_onnx_runtime, cuda=True),
    "tensorrt": _tensorrt,
    "torch": partial(_torch, cuda=False),
    "torch-cuda": partial(_torch, cuda=True),
}
