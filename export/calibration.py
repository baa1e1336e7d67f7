"""The user's clips that set the INT8 ranges."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cabinbench.core.clip_sets import load_clip_set, sample, splits_in, with_hashes
from cabinbench.core.description import ClipShape
from cabinbench.core.errors import InputError, some_of
from cabinbench.core.progress import Progress
from cabinbench.core.protocols import Clips

MAX_CLIPS = 128
MAX_BYTES = 1 << 30
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Calibration:
    clips: Clips
    file_hashes: list[str]


@dataclass(frozen=True)
class CalibrationData:
    path: Path
    split: str | None = None
    """None is the train split, or everything where there are no splits."""
    fps: float | None = None
    track: int | None = None
    skip_missing: bool = False

    def read(self, shape: ClipShape, progress: Progress) -> Calibration:
        split = self.split
        if split is None and (present := splits_in(self.path)):
            if "train" not in present:
                raise InputError(f"{self.path} has no train split; name one: --calibration-split")
            split = "train"
        limit = min(MAX_CLIPS, MAX_BYTES // math.prod(shape.dims))
        on_missing = self._say_missing if self.skip_missing else None
        listed = load_clip_set(
            self.path, None, split=split, fps=self.fps, track=self.track, on_missing=on_missing
        )
        entries = sample(listed, limit, seed=0)
        reading = progress(entries, "Reading calibration clips")
        clips = np.stack([entry.read(shape, self.fps) for entry in reading])
        return Calibration(clips, sorted(entry.file_hash for entry in with_hashes(entries)))

    def _say_missing(self, paths: list[str]) -> None:
        _log.warning(
            "%s: missing videos left out of the calibration: %d (%s)",
            self.path,
            len(paths),
            some_of(paths, 3),
        )
