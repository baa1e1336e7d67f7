"""An engine with a defence in front of it."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cabinbench.core.protocols import (
    Backend,
    Clip,
    ClipFilter,
    Clips,
    Logits,
    Stream,
    StreamingBackend,
)
from cabinbench.runtime.backends.base import SteppedStream


class DefendedBackend:
    """Filters each clip before an engine that is already open. It never closes that engine."""

    def __init__(self, engine: Backend, spec: str, defence: ClipFilter) -> None:
        self._engine, self._defence = engine, defence
        self.info = replace(engine.info, defence=spec)
        self.stage_ms: dict[str, float] = {}
        self.step_frames = engine.step_frames if isinstance(engine, StreamingBackend) else None

    def run(self, clips: Clips) -> Logits:
        return self._filtered(clips, self._engine.run)

    def open_stream(self) -> Stream:
        """A defence may look across frames, so it gets the whole clip, whichever steps are run."""
        assert isinstance(self._engine, StreamingBackend)
        stream = self._engine.open_stream()

        def feed(clip: Clip, start: int = 0) -> Logits:
            return self._filtered(clip[None], lambda clips: stream.feed(clips[0], start))

        return SteppedStream(feed, stream.reset)

    def _filtered(self, clips: Clips, run: Callable[[Clips], Logits]) -> Logits:
        began = time.perf_counter()
        filtered = np.stack([self._defence(clip) for clip in clips]) if len(clips) else clips
        spent = (time.perf_counter() - began) * 1000
        logits = run(filtered)
        self.stage_ms = {"defence": spent, **self._engine.stage_ms}
        return logits

    def __enter__(self) -> "DefendedBackend":
        return self

    def __exit__(self, *error: object) -> None:
        return None
