"""The latency that `evaluate` reports, for one clip at a time."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from cabinbench.bench.runs.results import Latency
from cabinbench.core.progress import Progress, no_progress
from cabinbench.core.protocols import Backend, Clip
from cabinbench.runtime.backends.timing import CallTimer
from cabinbench.runtime.live.statistics import SAMPLES_FOR_P99

WARM_UP_CALLS = 5
CALLS = 500
# A slow engine gets fewer calls: after this many seconds, this many calls are enough.
_ENOUGH = {20.0: SAMPLES_FOR_P99, 120.0: 10}


def measure_latency(
    engine: Backend,
    clips: Sequence[Clip],
    *,
    progress: Progress = no_progress,
    clock: Callable[[], float] = time.perf_counter,
) -> Latency:
    """Milliseconds from a uint8 clip in memory to its logits, back to back."""
    timer = CallTimer(engine, clips, clock)
    timer.time(WARM_UP_CALLS, {})
    calls = timer.time(CALLS, _ENOUGH, progress=progress, title=f"Timing {engine.info.name}")
    samples = calls.total
    # Rounded up to a real sample, so that a short run can't flatter the tail.
    p99 = float(np.quantile(samples, 0.99, method="higher"))
    return Latency(
        p50=float(np.median(samples)),
        p99=p99 if len(samples) >= SAMPLES_FOR_P99 else None,
        max=max(samples),
        samples=len(samples),
        stages={stage: float(np.median(times)) for stage, times in calls.stages.items()},
    )
