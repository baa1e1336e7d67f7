"""A streaming model's state for one source, and which of a window's frames it has yet to see."""

from collections import deque

import numpy as np

from cabinbench.core.model.description import ModelCard
from cabinbench.core.model.steps import pool_steps, steps_in_a_clip
from cabinbench.core.protocols import Backend, Clip, Logits, Stream, StreamingBackend


class CarriedState:
    """Gives a window's logits: those of its steps, pooled by `over_time`.

    Only frames that are new since the last window are run, including those of windows that were
    dropped in between. After `forget`, or if some frames have gone by unseen, the state starts
    from zero at the window's first frame, as it does for a clip in an evaluation.
    """

    def __init__(self, card: ModelCard, frames_a_window: int) -> None:
        """Each window has `frames_a_window` frames that the one before it hadn't."""
        self._over_time, self._advance = card.over_time, frames_a_window
        self._steps: deque[Logits] = deque(maxlen=steps_in_a_clip(card))
        self._stream: Stream | None = None
        self._last_number: int | None = None

    def forget(self) -> None:
        self._last_number = None

    def logits(self, engine: Backend, clip: Clip, number: int) -> Logits:
        assert isinstance(engine, StreamingBackend)
        self._stream = self._stream or engine.open_stream()
        last, self._last_number = self._last_number, None  # an error leaves it forgotten
        start = -1 if last is None else len(clip) - (number - last) * self._advance
        if start < 0:
            self._stream.reset()
        self._steps.extend(self._stream.feed(clip, max(0, start)))
        self._last_number = number
        return pool_steps(np.stack(self._steps), self._over_time)
