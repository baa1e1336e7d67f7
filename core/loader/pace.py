"""The choices of frames that count as following a clip's `seconds` or `stride`.

Training code seldom takes the very frames that cabinbench does: it may start elsewhere, or include
both ends. No key could say that, and the model sees motion at the same pace, so it is no mismatch.
"""

import numpy as np
from numpy.typing import NDArray

from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.video.clips import pick_frames
from cabinbench.core.video.timeline import Timeline

Indices = NDArray[np.intp]

_ABOUT_A_CLIP = 1.75  # times its length: trimmed videos vary, and loaders spread over them all
_UNTRIMMED = 5, 10.0  # clips and seconds: a loader for trimmed videos was never meant for these


def closest_frames(costs: NDArray[np.float32], timeline: Timeline, clip: ClipShape) -> Indices:
    """The frames at the clip's pace whose costs add up to the least.

    `costs[place, frame]` is how badly a frame of the video fits that place in the clip.
    """
    places, count = np.arange(clip.frames), timeline.frames
    best = np.array(pick_frames(timeline.edges_or_indices, clip))
    if clip.stride and count <= (clip.frames - 1) * clip.stride:
        best_anywhere: Indices = costs.argmin(axis=1)  # loaders pad, loop or spread a short video
        return best_anywhere
    # The clip's own frames, moved: that follows a frame rate that varies.
    patterns = [best - best[0], *(places * step for step in _steps(timeline, clip))]
    for pattern in patterns:
        starts = np.arange(max(1, count - int(pattern[-1])))[:, None]
        tries = np.minimum(starts + pattern.astype(np.intp), count - 1)
        if not clip.stride and (pattern % 1).any():  # either way of rounding will do
            later = np.minimum(tries + 1, count - 1)
            tries = np.where(costs[places, later] < costs[places, tries], later, tries)
        found = tries[costs[places, tries].sum(axis=1).argmin()]
        if costs[places, found].sum() < costs[places, best].sum():
            best = found
    return best


def _steps(timeline: Timeline, clip: ClipShape) -> list[float]:
    """How many frames apart loaders take their frames, for a clip of this length."""
    if clip.stride:
        return []
    spans, seconds = [float(timeline.frames)], timeline.seconds
    if clip.seconds and seconds and seconds > clip.seconds:
        clips = seconds / clip.seconds
        whole_too = clips <= _ABOUT_A_CLIP or (clips >= _UNTRIMMED[0] and seconds > _UNTRIMMED[1])
        own = timeline.frames / clips
        spans = [own, float(round(own)), *(spans if whole_too else ())]
    frames, gaps = clip.frames, max(1, clip.frames - 1)
    return [
        step for span in spans for step in (span / frames, span // frames or 1, (span - 1) / gaps)
    ]
