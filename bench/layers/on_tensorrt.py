"""Profiling on TensorRT: a profiler gives each fused layer's time, and the engine's inspector
gives its ONNX nodes and its precision.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection
from statistics import median
from typing import Any, SupportsFloat, cast

from cabinbench.bench.layers.profile import TURNS, WARM_UP_CALLS, Profile, ProfiledLayer, take_turn
from cabinbench.core.errors import EngineError
from cabinbench.core.protocols import Clips
from cabinbench.engines.engine import Engine
from cabinbench.runtime.backends.tensorrt.gpu import on_gpu
from cabinbench.runtime.backends.timing import Calls, CallTimer

# Versions differ: `Half`, or `Channel major FP16 format`. The first that matches counts.
_PRECISIONS = {
    "uint8": "uint8",
    "int8": "int8",
    "bf16": "bf16|bfloat16",
    "fp16": "fp16|half",
    "fp32": "fp32|float",
    "int32": "int32",
    "int64": "int64",
}
_NO_DETAILS = (
    "The engine was built without ProfilingVerbosity.DETAILED, so its layers' precisions are "
    "unknown. Build it again; if cabinbench built it, first delete it from the cache."
)


def profile_tensorrt(engine: Engine, known_nodes: Collection[str], clips: Clips) -> Profile:
    """It is the very engine that would ship, since another build may fuse in other ways. The
    profiler stays on it, so the unprofiled calls come first.
    """
    import tensorrt as trt

    from cabinbench.runtime.backends.tensorrt.backend import TensorRtBackend

    times = defaultdict[str, float](float)

    class Profiler(trt.IProfiler):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.IProfiler.__init__(self)

        def report_layer_time(self, layer_name: str, ms: SupportsFloat) -> None:
            times[layer_name] += float(ms)  # a layer in a loop is reported each time round

    timer, unprofiled = CallTimer(engine.backend, clips), Calls()
    timer.time(WARM_UP_CALLS, {})
    for _ in range(TURNS):
        unprofiled.extend(take_turn(timer))
    with on_gpu():
        context = cast(TensorRtBackend, engine.backend).runner.engine.single_context()
        loaded: trt.ICudaEngine = context.engine
        inspector: trt.EngineInspector = loaded.create_engine_inspector()
        inspector.execution_context = context
        details = inspector.get_engine_information(trt.LayerInformationFormat.JSON)
        context.profiler = Profiler()
        del context, loaded, inspector  # they must not outlive the engine
    timer.time(WARM_UP_CALLS, {})
    profiled, samples = Calls(), defaultdict[str, list[float]](list)
    for _ in unprofiled.total:
        times.clear()
        profiled.extend(timer.time(1, {}))
        for name, ms in times.items():
            samples[name].append(ms)
    if not samples:
        raise EngineError("TensorRT's profiler reported no layer")
    listed = json.loads(details, strict=False)["Layers"]  # it leaves control characters in text
    described = {layer["Name"]: layer for layer in listed if isinstance(layer, dict)}
    layers = [
        read_layer(described.get(name, {"Name": name}), ms, known_nodes)
        for name, ms in samples.items()
    ]
    copies = sum(median(ms) for stage, ms in unprofiled.stages.items() if stage != "compute")
    cautions = [f"Copying to the GPU and back takes another {copies:.2f} ms a call."]
    cautions += [] if described else [_NO_DETAILS]
    return Profile(layers, unprofiled.stages["compute"], profiled.stages["compute"], cautions)


def read_layer(
    details: dict[str, Any], ms: list[float], known_nodes: Collection[str]
) -> ProfiledLayer:
    """From the inspector's JSON. Without metadata, a name such as `a + PWN(b, c)` has the nodes."""
    name: str = details["Name"]
    is_reformat = name.startswith("Reformatting CopyNode")
    nodes = re.findall(
        r"\[ONNX Layer: ([^\x1e\x1f]*?)\](?=[\x1e\x1f[]|$)", details.get("Metadata", "")
    )
    if not (nodes or is_reformat):
        parts = re.split(r" \+ | \|\| |, |PWN\(|\)|_myl\d+_\d+$", name)
        nodes = [part for part in parts if part in known_nodes]
    operator = details.get("LayerType", "Reformat" if is_reformat else "")
    return ProfiledLayer(name, operator, list(dict.fromkeys(nodes)), _precision_of(details), ms)


def _precision_of(details: dict[str, Any]) -> str:
    for tensor in details.get("Inputs", [])[:1]:
        kind = (tensor.get("Datatype") or tensor.get("Format/Datatype", "")).lower()
        for precision, words in _PRECISIONS.items():
            if re.search(words, kind):
                is_tf32 = precision == "fp32" and "tf32" in details.get("TacticName", "")
                return "tf32" if is_tf32 else precision
    return "unknown"
