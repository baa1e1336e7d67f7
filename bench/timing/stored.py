"""Comparing a stored bench result with another, or with a model."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from cabinbench.bench.timing.camera_figures import steady_latencies
from cabinbench.bench.timing.percentiles import SEGMENTS
from cabinbench.bench.timing.regression import Margins, deadline_gate, gates_between
from cabinbench.bench.timing.results import FORMAT, BenchResult, CameraFigures, Gate, call_times
from cabinbench.bench.timing.target import TimingOptions, TimingTarget, prepare_target
from cabinbench.core.errors import InputError
from cabinbench.core.model.bundle import Bundle
from cabinbench.core.reading import read_stored
from cabinbench.device_profiles.host import Host, describe_host
from cabinbench.engines.model_source import ModelSource

METHOD = "Measured at different times, so the bounds allow for the machine's drift."
_MEDIAN_MARGIN, _MEND = 15, "bench that model again."


def read_bench_result(path: Path) -> BenchResult:
    return read_stored(path, BenchResult, newest_format=FORMAT)


def target_like(stored: BenchResult, model: Path, options: TimingOptions) -> TimingTarget:
    """Set a model up as a stored result was timed, except where the options say otherwise."""
    _check_same_machine(stored.host, describe_host())
    engine, options = stored.engine, options.copy()
    options["backend"] = options.get("backend") or engine.backend
    options["precision"] = options.get("precision") or _if_offered(engine.precision, model)
    options["defence"] = options.get("defence") or engine.defence
    target = prepare_target(model, options)
    if options.get("profile") is None:
        target = replace(target, profile=stored.profile)
    return target


def _if_offered(precision: str, model: Path) -> str | None:
    """Timing a bundle's first precision against another would miss a slowdown in that other."""
    source = ModelSource(model)
    if isinstance(source.model, Bundle):
        return precision if precision in source.model.precisions else None
    return precision if precision == "fp16" and not source.own_engine else None


def gates_for_stored(baseline: BenchResult, candidate: BenchResult, margins: Margins) -> list[Gate]:
    """Refuse results that can't be compared, and pass nothing that an old format can't show."""
    _check_same_machine(baseline.host, candidate.host)
    gates = _gates(baseline, candidate, margins)
    for gate in gates:
        if gate.name == "memory":
            if baseline.misses_gpu_memory or candidate.misses_gpu_memory:
                gate.make_inconclusive(f"A result of format 1 misses some GPU memory; {_MEND}")
        elif gate.outcome == "pass" and _clocks_may_flatter(baseline.host, candidate.host):
            gate.make_inconclusive(f"One result has no clocks, and they may differ; {_MEND}")
    return gates


def _check_same_machine(baseline: Host, candidate: Host) -> None:
    pairs = zip(_device_and_mode(baseline), _device_and_mode(candidate), strict=True)
    for what, (before, after) in zip(("devices", "power modes"), pairs, strict=True):
        if before != after:
            raise InputError(
                f"these are from different {what} ({before}; {after}); bench both on one"
            )
    if (old := baseline.jetson) and (new := candidate.jetson):
        for part in old.clocks.keys() & new.clocks.keys():
            if old.clocks[part] != new.clocks[part]:
                raise InputError(
                    f"these are from different clocks ({old.clocks_in_words}; "
                    f"{new.clocks_in_words}); bench both with jetson_clocks, or both without"
                )


def _clocks_may_flatter(baseline: Host, candidate: Host) -> bool:
    """Whether `jetson_clocks` may have sped up the candidate alone, where only one side tells."""
    old, new = (host.jetson.clocks if host.jetson else {} for host in (baseline, candidate))
    return any(new[part].is_fixed for part in new.keys() - old.keys()) or any(
        not old[part].is_fixed for part in old.keys() - new.keys()
    )


def _gates(baseline: BenchResult, candidate: BenchResult, margins: Margins) -> list[Gate]:
    for what, before, after in (
        ("devices", baseline.engine.device, candidate.engine.device),
        ("clips", baseline.clips, candidate.clips),
    ):
        if before != after:
            raise InputError(f"these were timed on different {what} ({before}; {after})")
    if not (baseline.single and candidate.single):
        raise InputError("both results need the scenario 'single'; bench them with it")
    if "median" not in margins.model_fields_set:
        margins = margins.model_copy(update={"median": _MEDIAN_MARGIN})
    gates = gates_between(baseline.single.blocks, candidate.single.blocks, margins, paired=False)
    if (deadline := candidate.profile.budgets.latency_ms) is None:
        return gates
    times = call_times(baseline.single.blocks), call_times(candidate.single.blocks)
    if (old := baseline.camera) and (new := candidate.camera):
        if (old.raw.camera, old.raw.rate) != (new.raw.camera, new.raw.rate):
            raise InputError(
                "these watched different cameras or rates; bench both with one profile"
            )
        times = _in_segments(old), _in_segments(new)
    misses = deadline_gate(*times, deadline, margins, paired=False)
    on_cameras = baseline.camera and candidate.camera
    if on_cameras and baseline.counts_from_newest_frame != candidate.counts_from_newest_frame:
        misses.make_inconclusive(
            f"The older result counts from a window's end, and not from its newest frame; {_MEND}"
        )
    return [*gates, misses]


def _in_segments(camera: CameraFigures) -> list[list[float]]:
    parts = np.array_split(steady_latencies(camera), min(SEGMENTS, camera.windows))
    return [part.tolist() for part in parts]


def _device_and_mode(host: Host) -> tuple[str, str | None]:
    if host.jetson:  # its cores go with its power mode
        return host.jetson.module, f"{host.jetson.power_mode or 'unknown'}, {host.cores} cores"
    return f"{host.processor}, {host.cores} cores", None
