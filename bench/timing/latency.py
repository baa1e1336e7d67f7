"""Timing the engine on one clip at a time."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from cabinbench.bench.runs.results import Latency
from cabinbench.core.progress import Progress, no_progress
from cabinbench.core.protocols import Backend, Clip
from cabinbench.runtime.live.statistics import SAMPLES_FOR_P99

WARM_UP_CALLS = 5
CALLS = 500
# A slow engine gets fewer calls: (seconds spent, calls that are then enough).
_ENOUGH = ((20, SAMPLES_FOR_P99), (120, 10))


def measure_latency(
    engine: Backend,
    clips: Sequence[Clip],
    *,
    progress: Progress = no_progress,
    clock: Callable[[], float] = time.perf_counter,
) -> Latency:
    """Milliseconds from a uint8 clip in memory to its logits, back to back."""
    for call in range(WARM_UP_CALLS):
        engine.run(clips[call % len(clips)][None])
    samples: list[float] = []
    stages = defaultdict(list)
    began = clock()
    for call in progress(range(CALLS), f"Timing {engine.info.name}"):
        batch = clips[call % len(clips)][None]
        before = clock()
        engine.run(batch)
        after = clock()
        samples.append((after - before) * 1000)
        for stage, milliseconds in engine.stage_ms.items():
            stages[stage].append(milliseconds)
        if any(after - began > seconds and len(samples) >= calls for seconds, calls in _ENOUGH):
            break
    # Rounded up to a real sample, so that a short run can't flatter the tail.
    p99 = float(np.quantile(samples, 0.99, method="higher"))
    return Latency(
        p50=float(np.median(samples)),
        p99=p99 if len(samples) >= SAMPLES_FOR_P99 else None,
        max=max(samples),
        samples=len(samples),
        stages={stage: float(np.median(times)) for stage, times in stages.items()},
    )
