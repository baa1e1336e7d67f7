"""The user's clips that set the INT8 ranges, and those that a lower precision is judged on."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cabinbench.core.data.clip_sets import ClipEntry, load_clip_set, sample, splits_in, with_hashes
from cabinbench.core.errors import InputError
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.description import ModelCard
from cabinbench.core.options import CalibrationOptions, DataOptions
from cabinbench.core.progress import Progress
from cabinbench.core.protocols import Clips

MAX_CLIPS = 128
MAX_BYTES = 1 << 30
LEAST_TO_SPLIT = 8


@dataclass(frozen=True)
class Calibration:
    """The decoded clips, and the hashes of their files."""

    clips: Clips
    file_hashes: list[str]
    held_out: list[int]
    """The indices of those that don't set the ranges. Of too few clips, none is held out."""

    @property
    def for_ranges(self) -> Clips:
        return np.delete(self.clips, self.held_out, axis=0)


@dataclass(frozen=True)
class CalibrationData:
    """Where the clips are. They are read only if a model is exported."""

    path: Path
    split: str | None = None
    """None is the train split, or everything where there are no splits."""
    options: DataOptions | None = None

    @classmethod
    def from_options(cls, options: CalibrationOptions) -> "CalibrationData | None":
        data, split = options.get("calibration"), options.get("calibration_split")
        if data is None and split is not None:
            raise InputError("--calibration-split needs --calibration DATA")
        return None if data is None else cls(Path(data), split, options)

    def read(self, card: ModelCard, progress: Progress) -> Calibration:
        split = self.split
        if split is None and (present := splits_in(self.path)):
            if "train" not in present:
                raise InputError(f"{self.path} has no train split; name one: --calibration-split")
            split = "train"
        listed = load_clip_set(
            self.path, None, self.options, split=split, multi_label=True, card=card
        )
        entries, clips = read_sample(listed, card.clip, progress)
        hashes = sorted(entry.file_hash for entry in with_hashes(entries))
        by_class = sorted(range(len(entries)), key=lambda i: (entries[i].label, entries[i].id))
        return Calibration(clips, hashes, by_class[1::2] if len(clips) >= LEAST_TO_SPLIT else [])


def read_sample(
    listed: list[ClipEntry], shape: ClipShape, progress: Progress
) -> tuple[list[ClipEntry], Clips]:
    """Decode as many as the limits allow, from each class in turn."""
    entries = sample(listed, min(MAX_CLIPS, MAX_BYTES // math.prod(shape.dims)), seed=0)
    return entries, np.stack([entry.read(shape) for entry in progress(entries, "Reading clips")])
