"""A bench result as a headline, tables and charts."""

import math
from collections.abc import Iterator

import numpy as np

from cabinbench.bench.report.plain_words import one_call
from cabinbench.bench.report.series import Chart, Line
from cabinbench.bench.report.tables import Cell, ReportTable
from cabinbench.bench.timing.results import BenchResult, CameraFigures, LatencyPercentiles

_MOST_POINTS = 600


def headline_of(result: BenchResult) -> str:
    name = result.profile.name
    if result.not_judged and not result.budgets:
        return f"Measured only: no budget of {name} is judged without the camera scenario."
    return {
        "pass": f"Passed: it is within the budgets of {name}.",
        "fail": f"Failed: it is over a budget of {name}.",
        "inconclusive": f"Inconclusive: this doesn't show that it is within the budgets of {name}.",
        None: f"The profile {name} has no budget, so nothing passes or fails.",
    }[result.outcome]


def tables_of(result: BenchResult) -> list[ReportTable]:
    """One table of latencies, and one of every other figure."""
    note = "Each bound holds with 99% confidence. A dash means too few samples to bound it."
    latencies = ReportTable("Milliseconds", ["", "p50", "p90", "p99", "max", "samples"], note)
    rest = ReportTable("The rest", ["Figure", "Value"])
    if single := result.single:
        _add_latency(latencies, f"{one_call(result.model).lower()}, back to back", single.latency)
        for stage, spread in single.stages.items():
            _add_latency(latencies, f"  {stage.replace('_', ' ')}", spread)
        cold_start = np.median([block.cold_start for block in single.blocks])
        warm_up = max(max(block.warm_up) for block in single.blocks)
        peak = max(block.peak_memory_mb or 0 for block in single.blocks)
        rest.add_row("cold start, median", f"{cold_start:.0f} ms")
        rest.add_row("slowest call of the warm-up", f"{warm_up:.1f} ms")
        rest.add_row("peak memory, one clip", f"{peak:.0f} MB" if peak else "unknown")
    if camera := result.camera:
        _add_latency(latencies, "camera, from when it was due", camera.latency)
        for stage, spread in camera.stages.items():
            _add_latency(latencies, f"  {stage}, a frame", spread)
        _add_camera_figures(rest, camera)
    for run in result.throughput:
        _add_latency(latencies, f"a batch of {run.batch}", run.latency)
        rest.add_row(f"clips a second, in batches of {run.batch}", f"{run.clips_per_second:.1f}")
    return [latencies, rest]


def _add_latency(table: ReportTable, name: str, spread: LatencyPercentiles | None) -> None:
    if spread:
        percentiles = [
            Cell(f"{p.value:.2f}", f"{p.low:.2f}-{p.high:.2f}") if p else Cell("-")
            for p in (spread.p50, spread.p90, spread.p99)
        ]
        table.add_row(name, *percentiles, f"{spread.max:.2f}", str(spread.samples))


def _add_camera_figures(table: ReportTable, figures: CameraFigures) -> None:
    raw = figures.raw
    video = f"{raw.camera.width}x{raw.camera.height} at {raw.camera.fps:g} fps"
    table.add_row("camera", f"{video}, {raw.rate:g} verdicts a second")
    missed = f"{figures.deadline_misses} of {figures.windows} ({figures.dropped} dropped)"
    table.add_row(f"windows over {figures.deadline_ms:g} ms or dropped", missed)
    clocks = [reading.gpu_mhz for reading in raw.readings if reading.gpu_mhz is not None]
    for name, value, form in (
        ("peak memory, the loop", raw.peak_memory_mb, "{:.0f} MB"),
        ("GPU clock, median", np.median(clocks) if clocks else None, "{:.0f} MHz"),
        ("temperature steady from", figures.steady_from, "{:.0f} s"),
        ("peak temperature", figures.peak_celsius, "{:.1f} °C"),
        ("mean power", figures.watts and figures.watts.value, "{:.1f} W"),
        ("energy a verdict", figures.joules_per_verdict, "{:.2f} J"),
        ("time throttled for heat", figures.throttled_share, "{:.0%}"),
        ("over-current events", raw.overcurrent_events, "{}"),
    ):
        if value is not None:
            table.add_row(name, form.format(value))
    others = ", ".join(f"{name} {cores:.2f}" for name, cores in raw.other_programs.items())
    table.add_row("cores used by other programs", others or "none")


def bench_charts(result: BenchResult) -> Iterator[Chart]:
    """The distribution of the latencies; then the camera scenario's latency, heat and power."""
    blocks = result.single.blocks if result.single else []
    windows = result.camera.raw.windows if result.camera else []
    readings = result.camera.raw.readings if result.camera else []
    latencies = {
        one_call(result.model).lower(): [ms for block in blocks for ms in block.calls.total],
        "camera": [window.latency for window in windows if window.latency is not None],
    }
    shares = np.linspace(0, 1, _MOST_POINTS).tolist()
    lines = [
        Line(name, np.quantile(ms, shares).tolist(), shares) for name, ms in latencies.items() if ms
    ]
    title = "How many are within each time"
    yield Chart(title, "ms", "share", style="steps", log_x=True, lines=lines)
    yield from _over_time("Latency", "ms", [(w.time, w.latency) for w in windows])
    yield from _over_time("Temperature", "°C", [(r.time, r.celsius) for r in readings])
    yield from _over_time("Power", "W", [(r.time, r.watts) for r in readings])


def _over_time(name: str, unit: str, samples: list[tuple[float, float | None]]) -> Iterator[Chart]:
    """A chart, if anything was measured. A long series is thinned, keeping its peaks."""
    points = [(time, value) for time, value in samples if value is not None]
    if points:
        stride = math.ceil(len(points) / _MOST_POINTS)
        runs = (points[first : first + stride] for first in range(0, len(points), stride))
        peaks = [max(run, key=lambda point: point[1]) for run in runs]
        line = Line(name.lower(), [time for time, _ in peaks], [value for _, value in peaks])
        title = f"{name} in the real loop"
        yield Chart(title, "seconds", unit, style="steps", y_is_share=False, lines=[line])
