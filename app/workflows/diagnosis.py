"""`cabinbench doctor`."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from cabinbench.core.description import PRECISIONS, Precision
from cabinbench.core.errors import CabinbenchError, cause_of
from cabinbench.core.extras import require
from cabinbench.core.progress import Progress, no_progress
from cabinbench.device_profiles.host import Host, describe_host
from cabinbench.device_profiles.install_checks import Problem, find_problems, installed_versions
from cabinbench.device_profiles.profiles import BuildOptions, Profile
from cabinbench.runtime.agreement import check_agreement, expect
from cabinbench.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from cabinbench.runtime.backends.tensorrt.gpu import Gpu, find_gpu, on_gpu
from cabinbench.workflows.options import choose_profile

_REPORT_IT = "don't trust this engine's figures; check the driver, and report this output"


class Diagnosis(BaseModel):
    host: Host
    gpu: Gpu | None
    profile: Profile
    versions: dict[str, str]
    backends: dict[str, str | None]
    """Why each can't be used, or None if it can."""
    self_test: dict[str, str | None]
    """Why TensorRT failed at each precision, or None if it passed. Empty with no GPU."""
    problems: list[Problem]


def doctor(*, profile: str | Path | None = None, progress: Progress = no_progress) -> Diagnosis:
    """Say what this machine is, which back ends work on it, and what is wrongly installed."""
    host, versions = describe_host(), installed_versions()
    backends = {name: _failure(_TRIALS[name]) for name in progress(list(_TRIALS), "Trying")}
    gpu = None if backends["tensorrt"] else find_gpu()
    chosen = choose_profile(profile, for_tensorrt=gpu is not None)
    tried = progress(PRECISIONS if gpu else (), "Building test engines")
    self_test = {str(precision): _failure(partial(_try_tensorrt, precision)) for precision in tried}

    problems = list(find_problems(host, versions))
    if reason := backends["tensorrt"] if host.jetson else None:
        what, _, mend = reason.rpartition("; ")
        problems.append(Problem(what or reason, mend if what else "check the JetPack install"))
    if "onnxruntime-gpu" in versions and (reason := backends["onnxruntime-cuda"]):
        what = f"onnxruntime-gpu would silently run on the CPU in other programs ({reason})"
        problems.append(Problem(what, "install the CUDA and cuDNN versions that it was built for"))
    if "torch" in versions and backends["torch-cuda"] and (gpu or shutil.which("nvidia-smi")):
        what = "there is an NVIDIA driver, but PyTorch can't use it, and attacks run on the CPU"
        problems.append(Problem(what, "install a CUDA build of torch that suits the driver"))
    for precision, reason in self_test.items():
        if reason:
            problems.append(Problem(f"the {precision} self-test failed: {reason}", _REPORT_IT))
    return Diagnosis(
        host=host,
        gpu=gpu,
        profile=chosen,
        versions=versions | ({"tensorrt": gpu.tensorrt} if gpu else {}),
        backends=backends,
        self_test=self_test,
        problems=problems,
    )


def _failure(trial: Callable[[], object]) -> str | None:
    try:
        trial()
    except (CabinbenchError, ImportError, OSError) as error:  # or a library that won't load
        return cause_of(error, 600)
    return None


def _try_onnx_runtime(*, cuda: bool) -> None:
    from cabinbench.export.self_test import CARD, self_test

    test = self_test("fp32")
    with OnnxRuntimeBackend(test.graph, CARD, cuda=cuda) as engine:
        check_agreement(engine, test.clips, expect(test.logits), against="known answers")


def _try_torch(*, cuda: bool) -> None:
    require("torch", "this back end")
    from cabinbench.models.torch_backend import check_torch_cuda

    if cuda:
        check_torch_cuda()


def _try_tensorrt(precision: Precision) -> None:
    from cabinbench.export.engine_builder import build_engine
    from cabinbench.export.self_test import CARD, self_test
    from cabinbench.runtime.backends.tensorrt.backend import TensorRtBackend

    test = self_test(precision)
    with on_gpu():
        built = build_engine(test.graph, precision, BuildOptions(batch=3, workspace_mb=256))
    with TensorRtBackend(built.plan, CARD, precision=precision) as engine:
        expectation = expect(test.logits, precision)
        check_agreement(engine, test.clips, expectation, against="known answers", batch=11)


_TRIALS: dict[str, Callable[[], object]] = {
    "onnxruntime": partial(_try_onnx_runtime, cuda=False),
    "onnxruntime-cuda": partial(_try_onnx_runtime, cuda=True),
    "tensorrt": find_gpu,
    "torch": partial(_try_torch, cuda=False),
    "torch-cuda": partial(_try_torch, cuda=True),
}
