"""Telling a camera that shows nothing useful from a calm cabin."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.placement import Placement, place
from cabinbench.core.protocols import Image
from cabinbench.core.video.clips import fit_picture
from cabinbench.core.video.playback import Frame
from cabinbench.runtime.live.cover import Grey, is_mostly_covered, percentile

PICTURE_FAULTS = {
    "jammed": "the picture is mostly noise",
    "black": "the picture is black",
    "covered": "most of the picture has no detail",
    "frozen": "the picture has stopped changing",
}
# In grey levels.
_CAMERA_NOISE, _SCALED_NOISE, _BRIGHTEST, _CHANGE = 18, 12, 20, 2
_DETAIL = 1.5, 4  # and between them, 3% of the brightness, since a dim scene has less
FROZEN_AFTER = 1  # second
_TILES, _TILE = 12, 6


@dataclass(frozen=True)
class ScaledFrame:
    """A frame at the model's size, with the faults that were found in it."""

    time: Fraction
    picture: Image
    faults: frozenset[str]
    has_moved: bool
    """Whether the picture has changed at all since the stream began."""
    arrived: float | None = None


def mark_frozen(frames: Sequence[ScaledFrame], times: Iterable[Fraction]) -> list[ScaledFrame]:
    """Add `frozen` to a window's frames, shown at `times`, where no single frame can reveal it.

    A recording has no frames where its camera dropped out, so the last one stays on screen. And a
    camera that is frozen from the start must not get a verdict before `FROZEN_AFTER` is up.
    """
    never_moved = frames[-1].time > frames[0].time and not frames[-1].has_moved
    return [
        replace(frame, faults=frame.faults | {"frozen"})
        if never_moved or time - frame.time > FROZEN_AFTER
        else frame
        for frame, time in zip(frames, times, strict=True)
    ]


class FrameChecker:
    """Scales a stream's frames, and finds their faults."""

    def __init__(self, shape: ClipShape) -> None:
        self._shape = shape
        self._noisy: deque[bool] = deque(maxlen=4)
        self._previous: tuple[Grey, Grey] | None = None
        self._last_changed: tuple[Fraction, Grey, Grey] | None = None
        self._has_moved = False

    def __call__(self, frame: Frame) -> ScaledFrame:
        import cv2

        original = frame.picture()
        picture = fit_picture(original, self._shape, aspect=frame.aspect)
        placement = place(self._shape, frame.aspect)
        # Scaling averages noise away, so some tiles are looked at as the camera gave them.
        tiles, small = _tiles(original), _grey(picture[placement.filled(self._shape)])
        coarse = np.asarray(cv2.resize(small, (32, 32), interpolation=cv2.INTER_AREA), np.float32)
        brightest = _near_maximum(coarse)
        blank = _near_maximum(np.abs(_curvature(coarse))) < np.clip(0.03 * brightest, *_DETAIL)
        self._noisy.append(self._is_noisy(tiles, small))
        found = {
            "jammed": self._noisy[-1] and sum(self._noisy) > 1,  # once may be a cut
            "black": brightest < _BRIGHTEST,
            "covered": blank or self._is_mostly_covered(original, placement, tiles),
            "frozen": frame.time - self._last_change(frame.time, tiles, small) >= FROZEN_AFTER,
        }
        faults = frozenset(name for name in found if found[name])
        return ScaledFrame(frame.time, picture, faults, self._has_moved, frame.arrived)

    def _is_mostly_covered(self, original: Image, placement: Placement, tiles: Grey) -> bool:
        shape = self._shape
        crop = min(1, shape.height / placement.height), min(1, shape.width / placement.width)
        noise = percentile(np.abs(_curvature(tiles[::2, ::2])), 0.5)
        return is_mostly_covered(original, noise, crop)

    def _is_noisy(self, tiles: Grey, small: Grey) -> bool:
        """Whether the change since the previous frame is rough over half of the picture."""
        before, self._previous = self._previous, (tiles, small)
        if before is None or before[1].shape != small.shape:
            return False
        changes = (tiles - before[0], _CAMERA_NOISE), (small - before[1], _SCALED_NOISE)
        return any(np.mean(np.abs(_curvature(change)) > limit) > 0.5 for change, limit in changes)

    def _last_change(self, time: Fraction, tiles: Grey, small: Grey) -> Fraction:
        if self._last_changed is not None:
            then, old_tiles, old_small = self._last_changed
            still = small.shape == old_small.shape and np.abs(small - old_small).max() <= _CHANGE
            if still and np.mean(tiles != old_tiles) < 0.02:
                return then
            self._has_moved = True
        self._last_changed = time, tiles, small
        return time


def _grey(picture: Image) -> Grey:
    import cv2

    return np.asarray(cv2.cvtColor(picture.astype(np.float32), cv2.COLOR_RGB2GRAY), np.float32)


def _tiles(picture: Image) -> Grey:
    """Small grey squares from all over the picture, shaped (tiles, tiles, side, side)."""
    rows, columns = map(_tile_lines, picture.shape[:2])
    mosaic = _grey(picture.take(rows, axis=0).take(columns, axis=1))
    return mosaic.reshape(_TILES, _TILE, _TILES, _TILE).swapaxes(1, 2)


@lru_cache(maxsize=32)
def _tile_lines(size: int) -> NDArray[np.intp]:
    starts = np.linspace(0, max(0, size - _TILE), _TILES, dtype=np.intp)
    return np.ravel(starts[:, None] + np.arange(_TILE)) % size


def _curvature(grey: Grey) -> Grey:
    """How far each pixel is from the mean of its four neighbours. On a smooth slope it is 0."""
    import cv2

    if min(grey.shape[-2:]) < 3:
        return np.zeros_like(grey)
    stacked = cv2.Laplacian(grey.reshape(-1, grey.shape[-1]), -1, scale=-0.25)
    return np.asarray(stacked, np.float32).reshape(grey.shape)[..., 1:-1, 1:-1]


def _near_maximum(values: Grey) -> float:
    """The highest value, leaving out the few that a burnt-in clock or a logo would make."""
    return percentile(values, 0.9)
