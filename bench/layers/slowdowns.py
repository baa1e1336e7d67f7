"""Naming the layers that got slower between two models."""

import logging
from collections.abc import Mapping
from statistics import median

from cabinbench.bench.layers.describing import totals_by
from cabinbench.bench.layers.measuring import BACKENDS, time_layers
from cabinbench.bench.layers.results import REFORMATTING, Layer
from cabinbench.bench.timing.results import Gate
from cabinbench.bench.timing.target import TimingTarget
from cabinbench.core.errors import CabinbenchError

LayerTimes = Mapping[str, float]
"""Milliseconds by a name that outlasts a new export: the module's, where that is known."""
_MOST_NAMED = 5
_OF_ITSELF, _OF_THE_MODEL = 0.1, 0.01  # a layer must have grown by these shares to be named
_OF_THE_WORST = 0.1  # and by this share of what the worst one grew by
_TIMED = ("median", "tail", "misses")
_log = logging.getLogger(__name__)


def layer_times(target: TimingTarget) -> dict[str, float] | None:
    """They only explain a figure, so a profiler that is missing or fails stops nothing."""
    if target.loader.backend not in BACKENDS:
        return None
    try:
        layers = time_layers(target.loader, target.clips).layers
    except CabinbenchError as error:
        _log.warning("the layers weren't timed: %s", error)
        return None
    return {total.name: round(total.ms, 4) for total in totals_by(_lasting_name, layers)}


def _lasting_name(layer: Layer) -> str:
    return REFORMATTING if layer.kind == REFORMATTING else layer.label


def got_slower(gates: list[Gate]) -> bool:
    return any(gate.outcome == "fail" and gate.name in _TIMED for gate in gates)


def name_slowdowns(baseline: LayerTimes | None, candidate: LayerTimes | None) -> list[str]:
    """A sentence for each layer that got slower, the worst first, or one on why none is named."""
    if not (baseline and candidate):
        side = "candidate" if baseline else "baseline"
        return [f"The {side} has no times for its layers, so none can be named."]
    growth = {name: ms - baseline.get(name, 0) for name, ms in candidate.items()}
    least = max(_OF_THE_MODEL * sum(baseline.values()), _OF_THE_WORST * max(growth.values()))
    slower = [n for n, ms in growth.items() if ms > max(least, _OF_ITSELF * baseline.get(n, 0))]
    slower.sort(key=lambda name: -growth[name])
    lines = [
        f"{name} got slower: {baseline[name]:.3g} to {candidate[name]:.3g} ms."
        if name in baseline
        else f"{name} is new: {candidate[name]:.3g} ms."
        for name in slower[:_MOST_NAMED]
    ]
    if rest := slower[_MOST_NAMED:]:
        lines.append(f"The next {len(rest)} add {sum(growth[name] for name in rest):.3g} ms.")
    ratios = [candidate[name] / ms for name, ms in baseline.items() if ms and name in candidate]
    if len(ratios) > _MOST_NAMED and (usual := median(ratios) - 1) > _OF_ITSELF:
        lines.append(
            f"Half the layers are {usual:.0%} slower or more, so suspect the machine, the "
            "precision or the clip's size before any one layer."
        )
    return lines or ["No layer got notably slower; the time went outside them, or comes in spikes."]
