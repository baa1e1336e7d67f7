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


def gates_for_stored(baseline: BenchResult, candidate: BenchResult, margins: Margins) -> list[Gate]:
    check_same_machine(baseline.host, candidate.host)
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
