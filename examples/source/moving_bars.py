"""A source of generated frames, for trying the live loop with no camera.

`bars://180` gives moving bars whose mean grey level is 180. A real source would read its frames
from a camera's SDK or a message queue instead.
"""

import itertools
import time

import numpy as np

FPS, HEIGHT, WIDTH = 25, 120, 160


def moving_bars(address):
    """Yield each frame when it is due, as its time in seconds and its RGB pixels."""
    level, began = int(address.removeprefix("bars://")), time.monotonic()
    for index in itertools.count():
        seconds = index / FPS
        time.sleep(max(0, began + seconds - time.monotonic()))
        row = level + 40 * np.sin(2 * np.pi * (np.arange(WIDTH) + index) / 20)
        picture = np.broadcast_to(row[None, :, None], (HEIGHT, WIDTH, 3))
        yield seconds, picture.clip(0, 255).astype(np.uint8)
