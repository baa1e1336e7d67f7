"""Working out the camera scenario's figures from its raw samples."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from cabinbench.bench.timing.percentiles import SEGMENTS, half_width, spread_of
from cabinbench.bench.timing.results import CameraFigures, CameraSamples, Percentile, SensorReading

STEADY_SECONDS, STEADY_DEGREES = 60, 0.5


def steady_from(readings: Sequence[SensorReading]) -> float | None:
    """The start of the first minute after which it never again warms by over half a degree a
    minute. None if it is still warming at the end, or the device doesn't say.
    """
    known = [(reading.time, reading.celsius) for reading in readings if reading.celsius is not None]
    if not known:
        return None
    times, heat = np.transpose(known)
    steady = None
    for start in np.arange(times[-1] - STEADY_SECONDS, times[0], -STEADY_SECONDS / 6):
        minute = (start <= times) & (times <= start + STEADY_SECONDS)
        if minute.sum() < 2 or np.polyfit(times[minute], heat[minute], 1)[0] * 60 > STEADY_DEGREES:
            break
        steady = float(start)
    return steady


def camera_figures(samples: CameraSamples, deadline_ms: float) -> CameraFigures:
    steady = steady_from(samples.readings)
    windows = [window for window in samples.windows if window.time >= (steady or 0)]
    readings = [reading for reading in samples.readings if reading.time >= (steady or 0)]
    latencies = [window.latency for window in windows if window.latency is not None]
    watts = _mean([reading.watts for reading in readings if reading.watts is not None])
    throttled = [reading.throttled for reading in readings if reading.throttled is not None]
    verdicts_a_second = samples.rate * len(latencies) / max(1, len(windows))
    return CameraFigures(
        steady_from=steady,
        windows=len(windows),
        dropped=len(windows) - len(latencies),
        deadline_ms=deadline_ms,
        deadline_misses=len(windows) - sum(latency <= deadline_ms for latency in latencies),
        latency=spread_of(latencies) if latencies else None,
        stages={stage: spread_of(times) for stage, times in samples.stages.items()},
        watts=watts,
        joules_per_verdict=watts.value / verdicts_a_second if watts and latencies else None,
        peak_celsius=max(
            (r.celsius for r in samples.readings if r.celsius is not None), default=None
        ),
        throttled_share=fmean(throttled) if throttled else None,
        raw=samples,
    )


def steady_latencies(figures: CameraFigures) -> list[float]:
    """The latency of each window from `steady_from` on."""
    return all_latencies(figures)[len(figures.raw.windows) - figures.windows :]


def all_latencies(figures: CameraFigures) -> list[float]:
    """Each window's latency. One with no verdict waited for ever."""
    return [float("inf") if w.latency is None else w.latency for w in figures.raw.windows]


def _mean(values: list[float]) -> Percentile | None:
    if len(values) < SEGMENTS:
        return None
    error = half_width([fmean(part) for part in np.array_split(values, SEGMENTS)])
    return Percentile(value=fmean(values), low=fmean(values) - error, high=fmean(values) + error)
