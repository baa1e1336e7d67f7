"""`cabinbench doctor`."""

import os
from pathlib import Path

from cabinbench.bench.doctor.diagnosis import MARK, Diagnosis, check_install
from cabinbench.bench.doctor.full import run_all_steps
from cabinbench.bench.doctor.steps import DoctorSteps
from cabinbench.core.cleanup import scratch_folder
from cabinbench.core.errors import InputError
from cabinbench.core.progress import Progress, no_progress
from cabinbench.core.writing import check_writable, holds_mark, write_text
from cabinbench.workflows import benchmarking, exporting, running
from cabinbench.workflows.options import workflow

REPORT = "cabinbench-doctor.json"


@workflow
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
        return check_install(profile, progress)
    path = Path(out or REPORT)
    if os.path.lexists(path) and not holds_mark(path, MARK):
        raise InputError(f"{path} holds something else; give --out a new file")
    check_writable(path)
    with scratch_folder() as scratch:
        steps = DoctorSteps(exporting.export, running.run, benchmarking.bench, scratch, profile)
        found = run_all_steps(steps, camera and str(camera), progress)
    write_text(path, found.model_dump_json(indent=2) + "\n")
    return found
