"""`cabinbench doctor`."""

import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from cabinbench.core.cleanup import scratch_folder
from cabinbench.core.errors import CabinbenchError, InputError, cause_of
from cabinbench.core.extras import require
from cabinbench.core.model.description import PRECISIONS, Precision
from cabinbench.core.progress import Progress, no_progress
from cabinbench.core.secrets import keeps_secrets
from cabinbench.core.writing import check_writable, holds_mark, write_text
from cabinbench.device_profiles.host import Host, describe_host, find_camera
from cabinbench.device_profiles.install_checks import Problem, find_problems, installed_versions
from cabinbench.device_profiles.profiles import BuildOptions, Profile, shipped_profiles
from cabinbench.engines.loader import choose_profile
from cabinbench.runtime.agreement import check_agreement, expect
from cabinbench.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from cabinbench.runtime.backends.tensorrt.gpu import Gpu, find_gpu, on_gpu
from cabinbench.workflows import doctor_steps
from cabinbench.workflows.anonymising import Anonymiser
from cabinbench.workflows.step_process import Finding, Step, run_step

REPORT = "cabinbench-doctor.json"
_MARK = "a report of cabinbench's doctor"
_NO_CAMERA = "No camera is plugged in; name one with --camera."
_REPORT_IT = "don't trust this engine's figures; check the driver, and report this output"


class Diagnosis(BaseModel):
    kind: str = _MARK
    format: int = 1
    host: Host
    gpu: Gpu | None = None
    profile: Profile
    versions: dict[str, str]
    backends: dict[str, str | None] = {}
    """Why each can't be used, or None if it can."""
    self_test: dict[str, str | None] = {}
    """Why TensorRT failed at each precision, or None if it passed. Empty with no GPU."""
    problems: list[Problem] = []
    steps: list[Step] = []
    """Only with `full`."""

    @property
    def failed(self) -> bool:
        return bool(self.problems) or any(step.outcome == "fail" for step in self.steps)

    @property
    def inconclusive(self) -> bool:
        """A step couldn't run. Having no camera to try isn't counted."""
        return any(step.outcome == "not run" and step.detail != _NO_CAMERA for step in self.steps)


@keeps_secrets
def doctor(
    *,
    profile: str | Path | None = None,
    full: bool = False,
    camera: str | None = None,
    out: str | Path | None = None,
    progress: Progress = no_progress,
) -> Diagnosis:
    """Say what this machine is, which back ends work on it, and what is wrongly installed.

    With `full`, also try export, each precision, the camera, the live loop and a bench, and write
    what was found to the file `out`, which holds no footage or secret.
    """
    if not full:
        if camera is not None or out is not None:
            raise InputError("--camera and --out go with --full")
        return _check_install(profile, progress)
    path = Path(out or REPORT)
    if os.path.lexists(path) and not holds_mark(path, _MARK):
        raise InputError(f"{path} holds something else; give --out a new file")
    check_writable(path)
    with scratch_folder() as scratch:
        found = _check_fully(profile, camera and str(camera), scratch, progress)
    write_text(path, found.model_dump_json(indent=2) + "\n")
    return found


def _check_fully(
    profile: str | Path | None, camera: str | None, scratch: Path, progress: Progress
) -> Diagnosis:
    def run(name: str, function: Callable[..., Finding], **arguments: object) -> Step:
        for _ in progress([name], f"Trying {name}"):
            step = run_step(name, function, scratch / "cache", **arguments)
        return step

    chosen = choose_profile(profile, for_tensorrt=False)  # a wrong one is bad input, not a finding
    install = run("install", install_step, profile=profile)
    found = Diagnosis(
        **install.facts
        or {"host": describe_host(), "profile": chosen, "versions": installed_versions()}
    )
    shared = {"folder": scratch, "profile": profile or found.profile.name}
    steps = [install.model_copy(update={"facts": {}}), run("export", doctor_steps.export, **shared)]
    shared["backend"] = "tensorrt" if found.gpu or found.host.jetson else "onnxruntime"
    steps += [run(name, doctor_steps.engine, precision=name, **shared) for name in PRECISIONS]
    if source := camera or find_camera():
        steps.append(run("camera", doctor_steps.camera, source=source, **shared))
    else:
        steps.append(Step(name="camera", outcome="not run", detail=_NO_CAMERA))
    steps.append(run("live loop", doctor_steps.live_loop, **shared))
    steps.append(run("bench", doctor_steps.bench, **shared))
    found.steps, found.host = steps, describe_host()  # a GPU's clock shows once it has been used
    return _anonymous(found, source)


def _anonymous(found: Diagnosis, camera: str | None) -> Diagnosis:
    """Every text that came from an error, a log or the user goes through the anonymiser."""
    hide = Anonymiser()
    for reasons in (found.backends, found.self_test):
        reasons |= {name: hide(reason) for name, reason in reasons.items() if reason}
    found.problems = [Problem(hide(each.what), hide(each.mend)) for each in found.problems]
    if found.profile.name not in shipped_profiles():
        found.profile = found.profile.model_copy(update={"name": "the user's own"})
    if found.profile.extends not in shipped_profiles():
        found.profile = found.profile.model_copy(update={"extends": None})
    for step in found.steps:
        hide_here = Anonymiser([camera]) if camera and step.name == "camera" else hide
        step.detail, step.log = hide_here(step.detail), list(map(hide_here, step.log))
    return found


def install_step(profile: str | None) -> Finding:
    found = _check_install(profile, no_progress)
    return Finding(
        outcome="fail" if found.problems else "pass",
        detail="It found the problems above." if found.problems else "No wrong install was found.",
        facts=found.model_dump(mode="json"),
    )


def _check_install(profile: str | Path | None, progress: Progress) -> Diagnosis:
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
