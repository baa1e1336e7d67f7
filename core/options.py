"""The options that several commands share, as the Python API takes them."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from cabinbench.core.progress import Progress


class ProgressOptions(TypedDict, total=False):
    progress: Progress


class BuildOptions(ProgressOptions, total=False):
    precision: str | Sequence[str] | None
    profile: str | Path | None


class EngineOptions(BuildOptions, total=False):
    """Which engine to open."""

    backend: str | None
    pins: Sequence[str]


class VideoOptions(TypedDict, total=False):
    """How to read a video."""

    fps: float | None
    track: int | None


class DataOptions(VideoOptions, total=False):
    """How to read a set of clips."""

    skip_missing: bool


class CalibrationOptions(DataOptions, total=False):
    calibration: str | Path | None
    calibration_split: str | None


class EngineAndVideoOptions(EngineOptions, VideoOptions):
    pass


class EngineAndDataOptions(EngineOptions, DataOptions):
    pass
