"""Timing an engine's calls, back to back, from uint8 frames in memory to logits."""

import time
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle, islice

import numpy as np
from pydantic import BaseModel

from cabinbench.core.progress import Progress, no_progress
from cabinbench.core.protocols import Clip, Clips, Logits, Stream, StreamingBackend
from cabinbench.runtime.backends.base import RunsClips


class Calls(BaseModel):
    """The milliseconds of each call, and of each of its stages where the engine times those."""

    total: list[float] = []
    stages: dict[str, list[float]] = {}

    def extend(self, more: "Calls") -> None:
        self.total += more.total
        for stage, times in more.stages.items():
            self.stages.setdefault(stage, []).extend(times)


class _LastSteps:
    """A streaming model as cameras call it: one step of each clip, each with a state of its own."""

    def __init__(self, engine: StreamingBackend, frames: int) -> None:
        self._engine, self._frames = engine, frames
        self._streams: list[Stream] = []
        self.stage_ms: dict[str, float] = {}

    def run(self, clips: Clips) -> Logits:
        self._streams += [self._engine.open_stream() for _ in clips[len(self._streams) :]]
        rows = [
            stream.feed(clip, len(clip) - self._frames)
            for stream, clip in zip(self._streams, clips, strict=False)
        ]
        self.stage_ms = getattr(self._engine, "stage_ms", {}) if len(clips) == 1 else {}
        return np.concatenate(rows)


class CallTimer:
    """Feeds the engine these clips in turn, and starts again after the last. A call of a
    streaming model is one step.
    """

    def __init__(
        self,
        engine: RunsClips,
        clips: Sequence[Clip] | Clips,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        if isinstance(engine, StreamingBackend) and engine.step_frames:
            engine = _LastSteps(engine, engine.step_frames)
        self._engine, self._clips, self._clock = engine, cycle(clips), clock

    def time(
        self,
        most: int,
        enough: Mapping[float, int],
        *,
        batch: int = 1,
        progress: Progress = no_progress,
        title: str = "",
    ) -> Calls:
        """Make up to `most` calls. `enough` cuts that short for a slow engine: with `{20: 100}`,
        it stops once 20 seconds have passed and it has made 100 calls.
        """
        calls, began = Calls(), self._clock()
        for made in progress(range(1, most + 1), title):
            clips = np.stack(list(islice(self._clips, batch)))
            before = self._clock()
            self._engine.run(clips)
            after = self._clock()
            calls.total.append(1000 * (after - before))
            for stage, milliseconds in getattr(self._engine, "stage_ms", {}).items():
                calls.stages.setdefault(stage, []).append(milliseconds)
            if any(after - began > seconds and made >= n for seconds, n in enough.items()):
                break
        return calls
