"""Timing an engine's calls, back to back."""

import time
from collections.abc import Callable

from cabinbench.bench.timing.results import Calls
from cabinbench.core.protocols import Backend, Clips


class CallTimer:
    """Goes round the clips, from uint8 frames in memory to logits."""

    def __init__(
        self, engine: Backend, clips: Clips, clock: Callable[[], float] = time.perf_counter
    ) -> None:
        self._engine, self._clips, self._clock, self._next = engine, clips, clock, 0

    def time(self, calls: int, seconds: float, batch: int = 1) -> Calls:
        """Until either runs out, and at least once."""
        found, began = Calls(), self._clock()
        while len(found.total) < calls and not (found.total and self._clock() - began > seconds):
            clips = self._clips.take(range(self._next, self._next + batch), axis=0, mode="wrap")
            self._next = (self._next + batch) % len(self._clips)
            before = self._clock()
            self._engine.run(clips)
            spent = 1000 * (self._clock() - before)
            stages = dict(self._engine.stage_ms)
            stages.setdefault("compute", spent - sum(stages.values()))
            found.total.append(spent)
            for stage, milliseconds in stages.items():
                found.stages.setdefault(stage, []).append(milliseconds)
        return found
