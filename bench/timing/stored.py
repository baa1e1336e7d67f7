"""Comparing two stored bench results."""

import numpy as np

from cabinbench.bench.timing.camera_figures import waits_in
from cabinbench.bench.timing.regression import (
    STORED_MEDIAN_MARGIN,
    Margins,
    deadline_gate,
    gates_between,
)
from cabinbench.bench.timing.results import BenchResult, Gate
from cabinbench.core.errors import InputError
from cabinbench.device_profiles.host import Host

_STRETCHES = 10


def check_same_machine(baseline: Host, candidate: Host) -> None:
    for what, before, after in zip(
        ("devices", "power modes"), _identity(baseline), _identity(candidate), strict=True
    ):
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


def gates_for_stored(baseline: BenchResult, candidate: BenchResult, margins: Margins) -> list[Gate]:
    check_same_machine(baseline.host, candidate.host)
    gates = _gates(baseline, candidate, margins)
    for gate in gates:
        if gate.name == "memory" and any(map(_misses_gpu_memory, (baseline, candidate))):
            gate.outcome = "inconclusive"
            gate.detail += " A result of format 1 misses some GPU memory; bench that model again."
        elif (
            gate.name != "memory"
            and gate.outcome == "pass"
            and _clocks_may_flatter(baseline.host, candidate.host)
        ):
            gate.outcome = "inconclusive"
            gate.detail += " One result has no clocks, and they may differ; bench that model again."
    return gates


def _misses_gpu_memory(result: BenchResult) -> bool:
    on_gpu = result.engine.device != result.host.cpu_name
    return result.format == 1 and result.host.jetson is not None and on_gpu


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
        margins = margins.model_copy(update={"median": STORED_MEDIAN_MARGIN})
    gates = gates_between(baseline.single.blocks, candidate.single.blocks, margins, paired=False)
    if (deadline := candidate.profile.budgets.latency_ms) is None:
        return gates
    sides = [
        [block.calls.total for block in single.blocks]
        for single in (baseline.single, candidate.single)
    ]
    if (old := baseline.camera) and (new := candidate.camera):
        if (old.raw.camera, old.raw.rate) != (new.raw.camera, new.raw.rate):
            raise InputError(
                "these watched different cameras or rates; bench both with one profile"
            )
        parts = (
            np.array_split(waits_in(camera), min(_STRETCHES, camera.windows))
            for camera in (old, new)
        )
        sides = [[part.tolist() for part in side] for side in parts]
    return [*gates, deadline_gate(sides[0], sides[1], deadline, margins, paired=False)]


def _identity(host: Host) -> tuple[str, str | None]:
    if host.jetson:  # its cores go with its power mode
        return host.jetson.module, f"{host.jetson.power_mode or 'unknown'}, {host.cores} cores"
    return f"{host.processor}, {host.cores} cores", None
