"""An engine with a defence in front of it."""

import time
from dataclasses import replace

import numpy as np

from cabinbench.core.protocols import Backend, ClipFilter, Clips, Logits


class DefendedBackend:
    """Filters each clip before an engine that is already open. It never closes that engine."""

    def __init__(self, engine: Backend, spec: str, defence: ClipFilter) -> None:
        self._engine, self._defence = engine, defence
        self.info = replace(engine.info, defence=spec)
        self.stage_ms: dict[str, float] = {}

    def run(self, clips: Clips) -> Logits:
        began = time.perf_counter()
        filtered = np.stack([self._defence(clip) for clip in clips]) if len(clips) else clips
        spent = (time.perf_counter() - began) * 1000
        logits = self._engine.run(filtered)
        self.stage_ms = {"defence": spent, **self._engine.stage_ms}
        return logits

    def __enter__(self) -> "DefendedBackend":
        return self

    def __exit__(self, *error: object) -> None:
        return None
