"""`source.loader`: checking that the team's own code makes the input that cabinbench makes."""

import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from cabinbench.core.data.clip_sets import ClipEntry, load_clip_set
from cabinbench.core.errors import InputError, UnreadableVideoError
from cabinbench.core.loader.causes import find_mismatch
from cabinbench.core.loader.comparison import Comparison, Recipe
from cabinbench.core.loader.tensors import Array, arrays_in, shape_fault
from cabinbench.core.model.description import ModelCard, ModelDescription
from cabinbench.core.options import DataOptions
from cabinbench.core.secrets import redact
from cabinbench.core.text import safe_text
from cabinbench.core.user_code import import_from_file, running_user_code
from cabinbench.core.video.clips import timeline_for

VIDEOS_COMPARED = 3
# A loader is written for short clips, and may keep every frame of a drive in memory.
_MOST_FRAMES, _MOST_PIXELS, _MOST_FILE_BYTES = 5000, 1_500_000_000, 256 << 20

_log = logging.getLogger(__name__)


def check_loader(
    model: ModelCard,
    videos: Path | Iterable[Path | ClipEntry],
    options: DataOptions | None = None,
    *,
    source: ModelCard | None = None,
) -> bool:
    """Raise if `source.loader` makes another input than `model.yaml` describes, on a few videos.

    `videos` may be the path of a clip list or of a folder of classes. `source` is the model that a
    bundle was made from, whose loader is used if `model` has none. Return whether any was compared.
    """
    owners = (card for card in (model, source) if isinstance(card, ModelDescription))
    description = next((owner for owner in owners if owner.source.loader), None)
    if description is None or (loader := description.source.loader) is None:
        return False
    where = f"{description.path}: source.loader"
    function = import_from_file(loader.file, loader.function, where)
    form = model.input if isinstance(model, ModelDescription) else description.input
    checker = _Checker(function, f"{where}: {loader.function}()", Recipe(model.clip, form))
    if isinstance(videos, Path):
        videos = load_clip_set(videos, None, options, on_missing=lambda _: None, multi_label=True)
    compared = 0
    for file, rate in _spread(videos, (options or {}).get("fps")):
        compared += checker.compare(file, rate)
        if compared == VIDEOS_COMPARED:
            break
    if not compared:
        checker.remarks.append("was compared on no video; it needs short video files")
    for remark in checker.remarks[:1]:
        _log.warning("%s %s", checker.name, remark)
    return bool(compared)


def _spread(
    videos: Iterable[Path | ClipEntry], fps: float | None
) -> list[tuple[Path, float | None]]:
    """Files with their frame rates: the first, the middle and the last, then a few in reserve.

    A loader takes a path, so clips in memory and a file's tracks and topics are left out.
    """
    files: dict[Path, float | None] = {}
    for video in videos:
        if isinstance(video, Path):
            files[video] = fps
        elif video.frames is None:
            files[video.file] = video.fps
    listed = [item for item in files.items() if _is_small_file(item[0])]
    ends = [listed[index] for index in (0, len(listed) // 2, -1)] if listed else []
    return list(dict.fromkeys([*ends, *listed[: 2 * VIDEOS_COMPARED]]))


def _is_small_file(path: Path) -> bool:
    """A folder of frames counts too."""
    try:
        return path.is_dir() or (path.is_file() and path.stat().st_size <= _MOST_FILE_BYTES)
    except OSError:  # a stream's address may be no path at all
        return False


class _Checker:
    def __init__(self, function: Callable[[str], Any], name: str, recipe: Recipe) -> None:
        self._function, self.name, self._recipe = function, name, recipe
        self.remarks: list[str] = []
        """Differences that no key could mend."""

    def compare(self, file: Path, fps: float | None) -> bool:
        """Raise on a mismatch. Return False if the video can't serve."""
        shown, recipe = safe_text(redact(str(file))), self._recipe
        try:
            timeline = timeline_for(file, recipe.clip, fps=fps)
        except UnreadableVideoError:
            return False  # the command says so when that video's turn comes
        if timeline.frames > min(_MOST_FRAMES, _MOST_PIXELS / (timeline.width * timeline.height)):
            return False
        theirs = self._load(file, shown)
        if fault := shape_fault(theirs, recipe.clip, recipe.form):
            raise InputError(f"{self.name} {fault}")
        comparison = Comparison(file, timeline, theirs)
        if comparison.is_exact(recipe):
            return True
        again = self._load(file, shown)
        if len(again) != len(theirs) or not all(map(np.array_equal, theirs, again)):
            raise InputError(
                f"{self.name} gives another tensor each time for {shown}; "
                "turn its augmentation off, as for validation"
            )
        mismatch = find_mismatch(comparison, recipe)
        if mismatch and mismatch.is_error:
            raise InputError(f"{self.name} differs from cabinbench on {shown}: {mismatch.text}")
        if mismatch:
            self.remarks.append(f"differs from cabinbench on {shown}: {mismatch.text}")
        return True

    def _load(self, file: Path, shown: str) -> list[Array]:
        with running_user_code(f"{self.name} on {shown}"):
            return arrays_in(self._function(str(file)), self.name)
