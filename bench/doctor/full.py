"""`doctor --full`: running each step in turn, and making the result safe to share."""

from collections.abc import Callable
from functools import partial

from cabinbench.bench.doctor.anonymiser import Anonymiser
from cabinbench.bench.doctor.diagnosis import NO_CAMERA, Diagnosis
from cabinbench.bench.doctor.step_process import Step, StepResult, run_step
from cabinbench.bench.doctor.steps import DoctorSteps
from cabinbench.core.model.source_section import PRECISIONS
from cabinbench.core.progress import Progress
from cabinbench.device_profiles.host import describe_host, find_camera
from cabinbench.device_profiles.install_checks import Problem, installed_versions
from cabinbench.device_profiles.profiles import shipped_profiles
from cabinbench.engines.loader import choose_profile


def run_all_steps(steps: DoctorSteps, camera: str | None, progress: Progress) -> Diagnosis:
    def run(name: str, attempt: Callable[[], StepResult]) -> Step:
        for _ in progress([name], f"Trying {name}"):
            step = run_step(name, attempt, steps.folder / "cache")
        return step

    # A wrong profile is bad input, not a finding, so it is loaded before any step.
    profile = choose_profile(steps.profile, for_tensorrt=False)
    install = run("install", steps.try_install)
    if_it_crashed = {"host": describe_host(), "profile": profile, "versions": installed_versions()}
    found = Diagnosis(**(install.facts or if_it_crashed))
    install.facts = {}
    steps.profile = steps.profile or found.profile.name
    steps.backend = "tensorrt" if found.gpu or found.host.jetson else "onnxruntime"
    found.steps = [install, run("export", steps.try_export)]
    found.steps += [run(name, partial(steps.try_engine, name)) for name in PRECISIONS]
    if source := camera or find_camera():
        found.steps.append(run("camera", partial(steps.try_camera, source)))
    else:
        found.steps.append(Step(name="camera", outcome="not run", detail=NO_CAMERA))
    found.steps += [run("live loop", steps.try_live_loop), run("bench", steps.try_bench)]
    found.host = describe_host()  # a GPU's clock shows only once the GPU has been used
    _anonymise(found, source)
    return found


def _anonymise(found: Diagnosis, camera: str | None) -> None:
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
