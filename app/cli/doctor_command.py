"""`cabinbench doctor`: its arguments, and what it prints."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from cabinbench.cli.messages import FAILED, INCONCLUSIVE, printable
from cabinbench.cli.options import PROFILE, Json, command, option
from cabinbench.cli.progress import show_progress
from cabinbench.cli.signals import clean_up_on_signals

if TYPE_CHECKING:
    from cabinbench.bench.doctor.diagnosis import Diagnosis

_FULL_HELP = "Also try export, each precision, the camera, the live loop and a short bench."


@command(
    profile=PROFILE,
    full=option(bool, _FULL_HELP, "--full"),
    camera=option(str, "The camera to try.  [default: the first one plugged in]", metavar="SOURCE"),
    out=option(Path, "The file to attach to a bug report.  [default: cabinbench-doctor.json]"),
)
@clean_up_on_signals()
def doctor(as_json: Json = False, **options: Any) -> int:
    """Show the device and its back ends, and find wrong installs."""
    from cabinbench import workflows
    from cabinbench.workflows.diagnosis import REPORT

    diagnosis = workflows.doctor(progress=show_progress, **options)
    if as_json:
        print(diagnosis.model_dump_json())
    else:
        print_diagnosis(diagnosis)
        if diagnosis.steps:
            print(printable(f"To attach to a bug report: {options.get('out', REPORT)}"))
    return FAILED if diagnosis.failed else INCONCLUSIVE if diagnosis.inconclusive else 0


def print_diagnosis(found: "Diagnosis") -> None:
    host, gpu, jetson = found.host, found.gpu, found.host.jetson
    lines = [f"Machine: {jetson.module if jetson else host.processor}, {host.cores} cores"]
    if jetson:
        lines.append(f"L4T: {jetson.l4t or 'unknown'}, power mode {jetson.power_mode or 'unknown'}")
        lines.append(f"Clocks: {jetson.clocks_in_words}")
    if gpu:
        lines.append(f"GPU: {gpu.name}, compute {gpu.compute_capability}, CUDA {gpu.cuda}")
    lines.append(f"Profile: {found.profile.name}")
    lines.append("Versions: " + ", ".join(f"{name} {v}" for name, v in found.versions.items()))
    lines.append("Back ends:")
    lines += [f"  {name}: {f'no, {why}' if why else 'yes'}" for name, why in found.backends.items()]
    for precision, reason in found.self_test.items():
        lines.append(f"TensorRT self-test at {precision}: {'FAILED' if reason else 'passed'}")
    for problem in found.problems:
        lines += [f"Problem: {problem.what}", f"  Mend: {problem.mend}"]
    lines += [f"{step.outcome.upper()}: {step.name}: {step.detail}" for step in found.steps]
    if not_run := [step.name for step in found.steps if step.outcome == "not run"]:
        lines.append(f"Not run, and so not passed: {', '.join(not_run)}.")
    elif not found.failed:
        lines.append("No problems found.")
    print(*map(printable, lines), sep="\n")
