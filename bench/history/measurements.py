"""Reading the figures of bench results and runs, and the series that each belongs to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from statistics import median
from typing import Literal, NamedTuple

from cabinbench.bench.history.results import Origin
from cabinbench.bench.runs import results as runs
from cabinbench.bench.runs.folder import CLAIM, RESULTS
from cabinbench.bench.timing.results import BenchResult, call_times
from cabinbench.bench.timing.stored import read_bench_result
from cabinbench.core.errors import InputError
from cabinbench.core.reading import read_stored
from cabinbench.device_profiles.host import Host

SHARE = "%"


class Figure(NamedTuple):
    """Something that is followed over time."""

    name: str
    unit: str
    margin: Literal["median", "tail", "memory", "power", "accuracy"]
    higher_is_worse: bool = True


MEDIAN, TAIL = Figure("median", "ms", "median"), Figure("tail", "ms at p99", "tail")
MEMORY, POWER = Figure("memory", "MB", "memory"), Figure("power", "W", "power")


@dataclass(frozen=True)
class Measurement:
    """The figures that one result adds to one series. A figure is None if it can't be trusted."""

    series: str
    origin: Origin
    figures: dict[Figure, float | None]


def read_measurements(paths: Sequence[Path]) -> list[Measurement]:
    """Oldest first. A path is a bench result, a run, or a folder of those."""
    found = {result.resolve(): result for path in paths for result in _results_at(path)}
    measurements = [
        measurement
        for path in found.values()
        for measurement in (_of_run(path) if path.is_dir() else _of_bench_result(path))
    ]
    return sorted(measurements, key=lambda measurement: _time_of(measurement.origin))


def _results_at(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.name == RESULTS and _is_run(path.parent):
        return [path.parent]
    if not path.is_dir() or _is_run(path):
        return [path]
    inside = [p for p in sorted(path.glob("[!.]*")) if p.suffix == ".json" or _is_run(p)]
    if not inside:
        raise InputError(f"{path} holds no bench result and no run")
    return inside


def _is_run(path: Path) -> bool:
    return (path / CLAIM).is_file()


def _time_of(origin: Origin) -> datetime:
    try:
        return datetime.fromisoformat(origin.finished).astimezone()
    except ValueError:
        raise InputError(f"{origin.path}: finished: '{origin.finished}' isn't a time") from None


def _of_bench_result(path: Path) -> Iterator[Measurement]:
    result = read_bench_result(path)
    if result.single is None:
        raise InputError(f"{path} lacks the scenario 'single'; leave it out, or bench with it")
    engine = runs.setup_name(result.engine.name, result.engine.defence)
    series = f"{result.model.name}: {engine} on {_machine(result.host, result.engine.device)}"
    origin = Origin(str(path), result.finished, result.label, result.commit)
    yield Measurement(f"{series}, timed on {result.clips}", origin, _timed_figures(result))


def _timed_figures(result: BenchResult) -> dict[Figure, float | None]:
    assert result.single
    blocks, p99 = result.single.blocks, result.single.latency.p99
    figures: dict[Figure, float | None] = {MEDIAN: median(map(median, call_times(blocks)))}
    if p99:
        figures[TAIL] = p99.value
    peaks = [block.peak_memory_mb for block in blocks if block.peak_memory_mb]
    if peaks and not result.misses_gpu_memory:
        figures[MEMORY] = median(peaks)
    if result.camera and result.camera.watts:
        figures[POWER] = result.camera.watts.value
    return figures


def _of_run(folder: Path) -> Iterator[Measurement]:
    if not (folder / RESULTS).is_file():
        raise InputError(f"{folder} is unfinished; run its evaluate command again, or leave it out")
    results = read_stored(folder / RESULTS, runs.Results, newest_format=runs.FORMAT)
    devices = {engine.name: engine.device for engine in results.engines}
    clips = f"{results.data.clips} clips (set {results.hashes.data[:8]})"
    for clean in results.setups:
        machine = _machine(results.host, devices[clean.engine])
        is_doubted = any(check.setup == clean.setup for check in results.fired_checks)
        figures = {
            figure: None if is_doubted or condition.too_weak or condition.unscored else value
            for condition in results.conditions
            if condition.setup == clean.setup
            for figure, value in _rates(condition)
        }
        series = f"{results.model.name}: {clean.setup} on {machine}, judged on {clips}"
        yield Measurement(series, Origin(str(folder), results.finished), figures)


def _rates(condition: runs.Condition) -> Iterator[tuple[Figure, float | None]]:
    """Accuracy would hide the loss of a rare class, so an alarm's errors are followed too."""
    under = "" if condition.name == runs.CLEAN else f" under {condition.name}"
    yield Figure(f"accuracy{under}", SHARE, "accuracy", higher_is_worse=False), condition.accuracy
    for name, rate in (("missed", condition.missed_alarms), ("false", condition.false_alarms)):
        if rate:
            yield Figure(f"{name} alarms{under}", SHARE, "accuracy"), rate.rate


def _machine(host: Host, device: str) -> str:
    if jetson := host.jetson:
        mode = f"power mode {jetson.power_mode or 'unknown'}; clocks: {jetson.clocks_in_words}"
        return f"{device} ({jetson.module}, {mode})"
    processor = "" if host.processor in device else f"{host.processor}, "
    return f"{device} ({processor}{host.cores} cores)"
