"""`cabinbench export`."""

from collections.abc import Sequence
from pathlib import Path

from cabinbench.core.bundle import MANIFEST, Manifest, save_bundle
from cabinbench.core.errors import InputError
from cabinbench.core.progress import Progress, no_progress
from cabinbench.core.secrets import keeps_secrets
from cabinbench.core.writing import check_free
from cabinbench.workflows.options import calibration_data, choose_profile, parse_precisions
from cabinbench.workflows.subject import ExportOptions, Subject


@keeps_secrets
def export(
    model: str | Path,
    *,
    out: str | Path,
    precision: str | Sequence[str] | None = None,
    profile: str | Path | None = None,
    calibration: str | Path | None = None,
    calibration_split: str | None = None,
    fps: float | None = None,
    track: int | None = None,
    skip_missing: bool = False,
    progress: Progress = no_progress,
) -> Manifest:
    """Export the model of a `model.yaml` to a bundle in the folder `out`."""
    if Path(model).is_dir():
        raise InputError(f"{model} is a folder; give the model.yaml to export")
    options = ExportOptions(
        parse_precisions(precision),
        calibration_data(calibration, calibration_split, fps, track, skip_missing),
        choose_profile(profile, for_tensorrt=False).tensorrt,
    )
    subject = Subject(model, options=options, progress=progress)
    check_free(Path(out), marker=MANIFEST, what="bundle")
    save_bundle(subject.bundle, Path(out))
    return subject.bundle.manifest
