"""Reading the figures of bench results and runs, and the series that each belongs to."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from cabinbench.bench.history.results import Origin
from cabinbench.bench.runs import results as runs
from cabinbench.bench.runs.folder import CLAIM, RESULTS
from cabinbench.bench.runs.records import setup_name
from cabinbench.bench.timing.pace import Times, at_usual_pace, usual_pace
from cabinbench.bench.timing.regression import CALLS_FOR_TAIL
from cabinbench.bench.timing.results import call_times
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


@dataclass(frozen=True)
class _Timed:
    """What a history needs of a bench result."""

    origin: Origin
    calls: list[Times]
    """The times of each process's calls."""
    paces: list[float]
    """The machine's, between the processes. They say nothing of a GPU, and are then left out."""
    others: dict[Figure, float | None]

    def figures_at(self, usual: float | None) -> dict[Figure, float | None]:
        calls = at_usual_pace(self.calls, self.paces, usual) if usual and self.paces else self.calls
        middle = float(np.median([np.median(own) for own in calls])) if calls else None
        if sum(map(len, self.calls)) < CALLS_FOR_TAIL:
            return {MEDIAN: middle, **self.others}
        return {MEDIAN: middle, TAIL: _tail(calls), **self.others}


def _tail(calls: Sequence[Times]) -> float | None:
    """The median p99 of parts of the calls, so that one burst of other work doesn't set it."""
    if not (count := sum(map(len, calls)) // CALLS_FOR_TAIL):
        return None
    parts = np.array_split(np.concatenate(calls), min(count, len(calls)))
    return float(np.median([np.quantile(part, 0.99, method="higher") for part in parts]))


def read_measurements(paths: Sequence[Path]) -> list[Measurement]:
    """Oldest first. A path is a bench result, a run, or a folder of those."""
    found = {result.resolve(): result for path in paths for result in _results_at(path)}
    measurements = [each for path in found.values() if path.is_dir() for each in _of_run(path)]
    timed = defaultdict(list)
    for path in found.values():
        if not path.is_dir():
            series, result = _read_timed(path)
            timed[series].append(result)
    for series, results in timed.items():
        paces = [pace for result in results for pace in result.paces]
        usual = usual_pace(paces) if paces else None
        measurements += (Measurement(series, r.origin, r.figures_at(usual)) for r in results)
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


def _read_timed(path: Path) -> tuple[str, _Timed]:
    """Its series, and its figures."""
    result = read_bench_result(path)
    if result.single is None:
        raise InputError(f"{path} lacks the scenario 'single'; leave it out, or bench with it")
    engine = setup_name(result.engine.name, result.engine.defence)
    series = f"{result.model.name}: {engine} on {_machine(result.host, result.engine.device)}"
    origin = Origin(str(path), result.finished, result.label, result.commit)
    blocks, others = result.single.blocks, dict[Figure, float | None]()
    peaks = [block.peak_memory_mb for block in blocks if block.peak_memory_mb]
    if peaks and not result.misses_gpu_memory:
        others[MEMORY] = float(np.median(peaks))
    if result.camera and result.camera.watts:
        others[POWER] = result.camera.watts.value
    paces = result.single.pace_ms if result.engine.device.startswith("CPU") else []
    timed = _Timed(origin, list(map(np.array, call_times(blocks))), paces, others)
    return f"{series}, timed on {result.clips}", timed


def _of_run(folder: Path) -> Iterator[Measurement]:
    if not (folder / RESULTS).is_file():
        raise InputError(f"{folder} is unfinished; run its evaluate command again, or leave it out")
    results = read_stored(folder / RESULTS, runs.Results, newest_format=runs.FORMAT)
    devices = {engine.name: engine.device for engine in results.engines}
    clips = f"{results.data.clips} clips (set {results.hashes.data[:8]})"
    for clean in results.setups:
        machine = _machine(results.host, devices[clean.engine])
        figures = {
            figure: value if results.can_show_strength(condition) else None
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
