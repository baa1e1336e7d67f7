"""Generated clips on which a wrong export or a wrong engine shows."""

import numpy as np

from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.protocols import Clip, Clips

_SCENES = 8
_EXPOSURE = {1: 0.08, 6: 3.0}  # night and glare, for models that treat them differently


def make_probes(shape: ClipShape) -> Clips:
    """Eight moving scenes, each followed by a still one that cuts away in its last frame.

    Noise would do badly: models give nearly the same logits for any of it. The cuts show the
    order of frames even to a model that mostly averages over time.
    """
    scenes = [moving_scene(shape, index) for index in range(_SCENES)]
    probes = []
    for index, scene in enumerate(scenes):
        cut = np.repeat(scenes[(index + 2) % _SCENES][:1], shape.frames, axis=0)
        cut[-1] = scenes[(index + 5) % _SCENES][-1]
        probes += [scene, cut]
    return np.stack(probes)


def moving_scene(shape: ClipShape, index: int) -> Clip:
    """Striped shapes that move, grow and appear over a coloured background in changing light."""
    rng = np.random.default_rng(index)
    y = np.linspace(0, 1, shape.height)[:, None]
    x = np.linspace(0, 1, shape.width)[None, :]
    top, bottom = rng.uniform(0, 255, (2, 3))
    top[index % 3], top[(index + 2) % 3] = 230, 25
    background = top + (bottom - top) * (0.7 * y + 0.3 * x)[..., None]
    # From nearly still to fast, so that a model of motion gives a range of answers.
    pace = 0.05 + index / _SCENES
    light = rng.uniform(-0.5, 0.5) * pace
    shapes = [
        (rng.uniform(0.15, 0.85, 2), rng.uniform(-1, 1, 2) * pace, rng.uniform(0.08, 0.22))
        for _ in range(5)
    ]
    colours = rng.uniform(0, 255, (len(shapes), 2, 3))
    clip = np.empty(shape.dims, np.uint8)
    for frame, time in enumerate(np.linspace(0, 1, shape.frames)):
        image = background.copy()
        for number, (start, velocity, size) in enumerate(shapes):
            if number == 0 and time < 0.6:
                continue
            centre_y, centre_x = (start + velocity * time**2) % 1
            down, across = y - centre_y, x - centre_x
            reach = np.hypot(down, across) if number % 2 else np.maximum(abs(down), abs(across))
            inside = reach < size * (1 + pace * time / 2)
            stripe = ((down + across * (number - 2)) * (6 + 4 * number) // 1 % 2).astype(int)
            image[inside] = colours[number][stripe[inside]]
        clip[frame] = np.clip(image * (0.9 + light * time) * _EXPOSURE.get(index, 1), 0, 255)
    return clip
