"""Which back ends work on this machine, and what is wrongly installed."""

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from cabinbench.bench.doctor.step_process import Step
from cabinbench.core.errors import CabinbenchError, cause_of
from cabinbench.core.model.source_section import PRECISIONS, Precision
from cabinbench.core.progress import Progress
from cabinbench.core.registry import all_names
from cabinbench.device_profiles.host import Host, describe_host
from cabinbench.device_profiles.install_checks import Problem, find_problems, installed_versions
from cabinbench.device_profiles.profiles import BuildSettings, Profile
from cabinbench.engines.loader import choose_profile, find_opener
from cabinbench.runtime.agreement import check_agreement, expect
from cabinbench.runtime.backends.tensorrt.gpu import Gpu, find_gpu, on_gpu

MARK = "a report of cabinbench's doctor"
NO_CAMERA = "No camera is plugged in; name one with --camera."
_REPORT_IT = "don't trust this engine's figures; check the driver, and report this output"


class Diagnosis(BaseModel):
    """What `doctor` returns."""

    kind: str = MARK
    format: int = 1
    host: Host
    gpu: Gpu | None = None
    profile: Profile
    versions: dict[str, str]
    backends: dict[str, str | None] = {}
    """Why each can't be used, or None if it can."""
    self_test: dict[str, str | None] = {}
    """Why TensorRT failed at each precision, or None if it passed. It is empty with no GPU."""
    problems: list[Problem] = []
    steps: list[Step] = []
    """The steps of `--full`."""

    @property
    def failed(self) -> bool:
        return bool(self.problems) or any(step.outcome == "fail" for step in self.steps)

    @property
    def inconclusive(self) -> bool:
        """Whether a step couldn't run. Having no camera to try isn't counted."""
        return any(step.outcome == "not run" and step.detail != NO_CAMERA for step in self.steps)


def check_install(profile: str | Path | None, progress: Progress) -> Diagnosis:
    names = progress(all_names("back end"), "Trying")
    backends = {name: _failure_of(partial(_try_backend, name)) for name in names}
    gpu = None if backends["tensorrt"] else find_gpu()
    found = Diagnosis(
        host=describe_host(),
        gpu=gpu,
        profile=choose_profile(profile, for_tensorrt=gpu is not None),
        versions=installed_versions() | ({"tensorrt": gpu.tensorrt} if gpu else {}),
        backends=backends,
    )
    for precision in progress(PRECISIONS if gpu else (), "Building test engines"):
        found.self_test[precision] = _failure_of(partial(_try_tensorrt, precision))
    found.problems = [*find_problems(found.host, found.versions), *_backend_problems(found)]
    return found


def _backend_problems(found: Diagnosis) -> Iterator[Problem]:
    backends, versions = found.backends, found.versions
    if found.host.jetson and (reason := backends["tensorrt"]):
        what, _, mend = reason.rpartition("; ")
        yield Problem(what or reason, mend if what else "check the JetPack install")
    if "onnxruntime-gpu" in versions and (reason := backends["onnxruntime-cuda"]):
        what = f"onnxruntime-gpu would silently run on the CPU in other programs ({reason})"
        yield Problem(what, "install the CUDA and cuDNN versions that it was built for")
    if "torch" in versions and backends["torch-cuda"] and (found.gpu or shutil.which("nvidia-smi")):
        what = "there is an NVIDIA driver, but PyTorch can't use it, and attacks run on the CPU"
        yield Problem(what, "install a CUDA build of torch that suits the driver")
    for precision, reason in found.self_test.items():
        if reason:
            yield Problem(f"the {precision} self-test failed: {reason}", _REPORT_IT)


def _failure_of(trial: Callable[[], object]) -> str | None:
    try:
        trial()
    except (CabinbenchError, ImportError, OSError) as error:  # or a library that won't load
        return cause_of(error, 600)
    return None


def _try_backend(name: str) -> None:
    find_opener(name).check_usable()


def _try_tensorrt(precision: Precision) -> None:
    from cabinbench.export.engine_builder import build_engine
    from cabinbench.export.self_test import CARD, self_test
    from cabinbench.runtime.backends.tensorrt.backend import TensorRtBackend

    test = self_test(precision)
    with on_gpu():
        built = build_engine(test.graph, precision, BuildSettings(batch=3, workspace_mb=256))
    with TensorRtBackend(built.plan, CARD, precision=precision) as engine:
        expectation = expect(test.logits, precision)
        check_agreement(engine, test.clips, expectation, against="known answers", batch=11)
