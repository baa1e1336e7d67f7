"""A bench result as tables and plots."""

from collections.abc import Iterator

import numpy as np

from cabinbench.bench.report.series import Chart, Line
from cabinbench.bench.report.tables import Cell, Table
from cabinbench.bench.timing.results import BenchResult, CameraFigures, Spread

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


def tables_of(result: BenchResult) -> list[Table]:
    spreads: dict[str, Spread | None] = {}
    facts = []
    if single := result.single:
        spreads["one clip, back to back"] = single.latency
        spreads |= {
            f"  {stage.replace('_', ' ')}": spread for stage, spread in single.stages.items()
        }
        peak = max(block.peak_memory_mb or 0 for block in single.blocks)
        facts += [
            ("cold start, median", f"{np.median([b.cold_start for b in single.blocks]):.0f} ms"),
            ("slowest call of the warm-up", f"{max(max(b.warm_up) for b in single.blocks):.1f} ms"),
            ("peak memory, one clip", f"{peak:.0f} MB" if peak else "unknown"),
        ]
    if camera := result.camera:
        spreads["camera, from when it was due"] = camera.latency
        spreads |= {f"  {stage}, a frame": spread for stage, spread in camera.stages.items()}
        facts += _camera_facts(camera)
    spreads |= {f"a batch of {found.batch}": found.latency for found in result.throughput}
    facts += [
        (f"clips a second, in batches of {b.batch}", f"{b.clips_per_second:.1f}")
        for b in result.throughput
    ]
    rows = [[Cell(name), *_cells(spread)] for name, spread in spreads.items() if spread]
    note = "Each bound holds with 99% confidence. A dash means too few samples to bound it."
    return [
        Table("Milliseconds", ["", "p50", "p90", "p99", "max", "samples"], rows, note),
        Table(
            "The rest", ["Figure", "Value"], [[Cell(name), Cell(value)] for name, value in facts]
        ),
    ]


def charts_for(result: BenchResult) -> list[Chart]:
    timed = (
        {"one clip": [t for b in result.single.blocks for t in b.calls.total]}
        if result.single
        else {}
    )
    charts = []
    if camera := result.camera:
        windows = [(w.time, w.latency) for w in camera.raw.windows if w.latency is not None]
        timed["camera"] = [latency for _, latency in windows]
        charts += _over_time("Latency", "ms", windows)
        for name, unit, key in (("Temperature", "°C", "celsius"), ("Power", "W", "watts")):
            known = [
                (r.time, getattr(r, key))
                for r in camera.raw.readings
                if getattr(r, key) is not None
            ]
            charts += _over_time(name, unit, known)
    shares = np.linspace(0, 1, _MOST_POINTS)
    lines = [
        Line(name, np.quantile(times, shares).tolist(), shares.tolist())
        for name, times in timed.items()
        if times
    ]
    spread = Chart("How many are within each time", "", "ms", "share", lines, "steps", log_x=True)
    return [spread, *charts]


def _over_time(name: str, unit: str, points: list[tuple[float, float]]) -> list[Chart]:
    if not points:
        return []
    stride = -(-len(points) // _MOST_POINTS)
    peaks = [
        max(points[at : at + stride], key=lambda p: p[1]) for at in range(0, len(points), stride)
    ]
    line = Line(name.lower(), [time for time, _ in peaks], [value for _, value in peaks])
    return [
        Chart(f"{name} in the real loop", "", "seconds", unit, [line], "steps", of_shares=False)
    ]


def _cells(spread: Spread) -> list[Cell]:
    found = (spread.p50, spread.p90, spread.p99)
    bounded = [
        Cell(f"{p.value:.2f}", f"{p.low:.2f}-{p.high:.2f}") if p else Cell("-") for p in found
    ]
    return [*bounded, Cell(f"{spread.max:.2f}"), Cell(str(spread.samples))]


def _camera_facts(camera: CameraFigures) -> Iterator[tuple[str, str]]:
    raw, lens = camera.raw, camera.raw.camera
    yield (
        "camera",
        f"{lens.width}x{lens.height} at {lens.fps:g} fps, {raw.rate:g} verdicts a second",
    )
    yield (
        f"windows over {camera.deadline_ms:g} ms or dropped",
        f"{camera.deadline_misses} of {camera.windows} ({camera.dropped} dropped)",
    )
    clocks = [reading.gpu_mhz for reading in raw.readings if reading.gpu_mhz is not None]
    for name, value, form in (
        ("peak memory, the loop", raw.peak_memory_mb, "{:.0f} MB"),
        ("GPU clock, median", np.median(clocks) if clocks else None, "{:.0f} MHz"),
        ("temperature steady from", camera.steady_from, "{:.0f} s"),
        ("peak temperature", camera.peak_celsius, "{:.1f} °C"),
        ("mean power", camera.watts and camera.watts.value, "{:.1f} W"),
        ("energy a verdict", camera.joules_per_verdict, "{:.2f} J"),
        ("time throttled for heat", camera.throttled_share, "{:.0%}"),
        ("over-current events", raw.overcurrent_events, "{}"),
    ):
        if value is not None:
            yield name, form.format(value)
    others = ", ".join(f"{name} {cores:.2f}" for name, cores in raw.other_programs.items())
    yield "cores used by other programs", others or "none"
