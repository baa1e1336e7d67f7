"""Reading the options that several commands share."""

import re
from collections.abc import Sequence
from pathlib import Path

from cabinbench.core.description import PRECISIONS, Precision
from cabinbench.core.errors import InputError, suggest
from cabinbench.device_profiles.host import describe_host
from cabinbench.device_profiles.profiles import Profile, load_profile
from cabinbench.export.calibration import CalibrationData


def parse_precisions(listed: str | Sequence[str] | None) -> tuple[Precision, ...] | None:
    """`fp32,fp16` or a list. The order is always from most to least precise."""
    if listed is None:
        return None
    names = [n.strip().lower() for n in (listed.split(",") if isinstance(listed, str) else listed)]
    for name in names:
        if name not in PRECISIONS:
            raise InputError(f"unknown precision '{name}'; {suggest(name, PRECISIONS)}")
    return tuple(precision for precision in PRECISIONS if precision in names)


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


def calibration_data(
    data: str | Path | None,
    split: str | None,
    fps: float | None,
    track: int | None = None,
    skip_missing: bool = False,
) -> CalibrationData | None:
    if data is None and split is not None:
        raise InputError("--calibration-split needs --calibration DATA")
    return None if data is None else CalibrationData(Path(data), split, fps, track, skip_missing)


def parse_size(text: str | None) -> tuple[int, int] | None:
    match = re.fullmatch(r"(\d{1,4})x(\d{1,4})", (text or "").strip().lower())
    if text is not None and not (match and all(2 <= int(side) <= 8192 for side in match.groups())):
        raise InputError(f"--size {text}: give WIDTHxHEIGHT up to 8192, such as 1280x720")
    return match and (int(match[1]), int(match[2]))
