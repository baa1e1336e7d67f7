"""Profiling a model's engine, and holding the layers' times against the unprofiled time."""

from itertools import zip_longest
from statistics import median, quantiles

import onnx

from cabinbench.bench.layers.describing import describe_layers, total_of, totals_by
from cabinbench.bench.layers.on_onnx_runtime import profile_onnx_runtime
from cabinbench.bench.layers.on_tensorrt import profile_tensorrt
from cabinbench.bench.layers.profile import Profile
from cabinbench.bench.layers.results import REFORMATTING, WITHIN, LayersResult
from cabinbench.bench.layers.rounding import add_errors, study_rounding
from cabinbench.bench.runs.results import timestamp
from cabinbench.core.errors import InputError
from cabinbench.core.model.probes import make_probes
from cabinbench.core.protocols import Clips
from cabinbench.device_profiles.host import describe_host
from cabinbench.engines.loader import EngineLoader
from cabinbench.export.nodes import name_of

BACKENDS = ("onnxruntime", "onnxruntime-cuda", "tensorrt")


def check_profiler(loader: EngineLoader) -> None:
    if loader.backend not in BACKENDS:
        raise InputError(
            f"{loader.backend} can't time its layers; use one of: {', '.join(BACKENDS)}"
        )


def time_layers(loader: EngineLoader, clips: Clips | None = None) -> LayersResult:
    """Time one clip at a time, or for a streaming model one step. The default is the probes."""
    model, graph = loader.model, None
    clips = make_probes(model.card.clip) if clips is None else clips
    with loader.open() as engine:
        if loader.runs_bundle:
            graphs = model.bundle.variants(engine.info.precision)
            (entry,) = (entry for entry in graphs if entry.variant == engine.variant)
            graph = onnx.load_from_string(model.bundle.files[entry.file])
        for _ in model.progress([engine], "Timing each layer"):
            if graph and loader.backend != "tensorrt":
                profile = profile_onnx_runtime(
                    engine, graph, clips, loader.backend.endswith("cuda")
                )
            else:
                known = {name_of(node) for node in graph.graph.node} if graph else set()
                profile = profile_tensorrt(engine, known, clips)
        info = engine.info
    unprofiled_ms = median(profile.unprofiled_ms)
    layers = describe_layers(profile.layers, graph.graph if graph else None, unprofiled_ms)
    working = [layer for layer in layers if layer.kind != REFORMATTING]
    return LayersResult(
        finished=timestamp(),
        model=engine.card,
        engine=info,
        variant=engine.variant,
        host=describe_host(),
        calls=len(profile.profiled_ms),
        unprofiled_ms=unprofiled_ms,
        profiled_ms=median(profile.profiled_ms),
        layers_ms=sum(layer.ms for layer in layers),
        why_not=explain_gap(profile, loader.backend),
        layers=layers,
        blocks=totals_by(lambda layer: layer.block or "(in no module)", working),
        kinds=totals_by(lambda layer: layer.kind, working),
        reformatting=total_of(REFORMATTING, [x for x in layers if x.kind == REFORMATTING]),
        rounding=None,
        cautions=[*(c[0].upper() + c[1:] for c in engine.cautions), *profile.cautions],
    )


def add_rounding(result: LayersResult, loader: EngineLoader, clips: Clips | None) -> None:
    """Add what the precision does to the answers, or else a caution that says why it can't."""
    precision = result.engine.precision
    if not loader.runs_bundle:
        result.cautions.append(
            "Errors and NaN are traced in the ONNX graph, so give that for them."
        )
        return
    result.rounding = study_rounding(loader.model, precision, clips)
    add_errors(result.layers, result.rounding.nodes)
    if precision != "fp32" and not result.rounding.nodes:
        need = "Q/DQ pairs" if precision == "int8" else "the fp32 graph too, with finite answers"
        result.cautions.append(f"No layer's error was measured, since that needs {need}.")


def explain_gap(profile: Profile, backend: str) -> str | None:
    """Why the layers' times aren't within `WITHIN` of the unprofiled time, if they aren't."""
    total, plain = sum(layer.ms for layer in profile.layers), median(profile.unprofiled_ms)
    if abs(total - plain) <= WITHIN * plain:
        return None
    profiled, (low, _, high) = median(profile.profiled_ms), quantiles(profile.unprofiled_ms)
    if backend == "onnxruntime-cuda" and total < plain:
        return "on CUDA, ONNX Runtime times the launch of each layer and not its work; use tensorrt"
    # A layer's median leaves out an interruption, which falls on another layer each time.
    by_call = zip_longest(*(layer.times for layer in profile.layers), fillvalue=0.0)
    interrupted = median(map(sum, by_call)) - total
    if interrupted > (plain - total) / 2 > 0:
        return f"other programs took {interrupted:.3g} ms of a profiled call; try a quiet machine"
    if high - low > abs(total - plain):
        return (
            f"the machine's speed varied, with the middle half of the calls from {low:.3g} to "
            f"{high:.3g} ms; try again when it is quiet"
        )
    if total < plain and profiled < (1 - WITHIN) * plain:
        return f"the machine sped up, so that a profiled call took {profiled:.3g} ms; try again"
    if total < plain:
        return (
            f"{plain - total:.3g} ms of a call is spent outside the layers, in starting each one "
            "and in passing the clip and the logits"
        )
    if total > profiled:
        return f"layers ran side by side, so that a profiled call took only {profiled:.3g} ms"
    return f"timing each of the {len(profile.layers)} layers slows a call to {profiled:.3g} ms"
