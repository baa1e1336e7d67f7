"""`cabinbench doctor`: its arguments, and what it prints."""

from typing import TYPE_CHECKING

import typer

from cabinbench.cli.arguments import Json, Profile
from cabinbench.cli.messages import FAILED, printable
from cabinbench.cli.progress import show_progress

if TYPE_CHECKING:
    from cabinbench.workflows.diagnosis import Diagnosis

app = typer.Typer()


@app.command()
def doctor(as_json: Json = False, profile: Profile = None) -> int:
    """Show the device and its back ends, and find wrong installs."""
    from cabinbench import workflows

    diagnosis = workflows.doctor(profile=profile, progress=show_progress)
    if as_json:
        print(diagnosis.model_dump_json())
    else:
        print_diagnosis(diagnosis)
    return FAILED if diagnosis.problems else 0


def print_diagnosis(found: "Diagnosis") -> None:
    host, gpu, jetson = found.host, found.gpu, found.host.jetson
    lines = [f"Machine: {jetson.module if jetson else host.processor}, {host.cores} cores"]
    if jetson:
        lines.append(f"L4T: {jetson.l4t or 'unknown'}, power mode {jetson.power_mode or 'unknown'}")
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
    print(*map(printable, lines), sep="\n")
    if not found.problems:
        print("No problems found.")
