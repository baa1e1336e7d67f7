"""Profiling on ONNX Runtime, and tracing its fused layers back to the graph's nodes."""

import json
import re
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx

from cabinbench.bench.layers.profile import TURNS, WARM_UP_CALLS, Profile, ProfiledLayer, take_turn
from cabinbench.core.protocols import Clips
from cabinbench.engines.engine import Engine
from cabinbench.export.graphs import names_read_by
from cabinbench.export.nodes import fed_by, makers_of, with_names
from cabinbench.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from cabinbench.runtime.backends.timing import CallTimer

_PRECISIONS = {"float": "fp32", "float16": "fp16", "double": "fp64"}
_INSERTED = ("ReorderInput", "ReorderOutput", "MemcpyFromHost", "MemcpyToHost")
_BLOCKED_LAYOUT = re.compile(r"(.+?)(_bn|_mul)?_nchwc(_token_\d+)?")


def profile_onnx_runtime(
    engine: Engine, model: onnx.ModelProto, clips: Clips, cuda: bool
) -> Profile:
    """A session can't stop tracing and start again, so a second one is traced. The two take turns,
    so that a drift in the machine's speed falls on both.
    """
    named, times = with_names(model), (list[float](), list[float]())
    with TemporaryDirectory() as folder:
        with OnnxRuntimeBackend(
            named.SerializeToString(),
            engine.card,
            precision=engine.info.precision,
            cuda=cuda,
            trace_in=Path(folder),
        ) as traced:
            timers = CallTimer(engine.backend, clips), CallTimer(traced, clips)
            for timer in timers:
                timer.time(WARM_UP_CALLS, {})
            for _ in range(TURNS):
                for timer, own in zip(timers, times, strict=True):
                    own += take_turn(timer).total
            events = json.loads(Path(traced.session.end_profiling()).read_bytes(), strict=False)
        optimised = onnx.load(Path(folder, "optimised.onnx"), load_external_data=False).graph
    return Profile(read_trace(events, optimised, named.graph), *times)


def read_trace(
    events: list[dict[str, Any]], optimised: onnx.GraphProto, original: onnx.GraphProto
) -> list[ProfiledLayer]:
    """The nodes in a loop's body have events too, but their time is in the loop's already."""
    nodes = {f"{node.name}_kernel_time": node for node in optimised.node}
    times, inputs = defaultdict[str, list[float]](list), {}
    for event in events:
        if event["name"] in nodes and event["args"]["op_name"] == nodes[event["name"]].op_type:
            times[event["name"]].append(event["dur"] / 1000)
            inputs[event["name"]] = event["args"].get("input_type_shape", [])
    ran = [nodes[name] for name in times]
    sources = source_nodes(ran, original)
    return [
        ProfiledLayer(
            node.name,
            node.op_type,
            sources[node.name],
            _precision_of([kind for tensor in inputs[name] for kind in tensor]),
            times[name][WARM_UP_CALLS:],
        )
        for name, node in zip(times, ran, strict=True)
    ]


def _precision_of(types: list[str]) -> str:
    first = types[0] if types else "unknown"
    return _PRECISIONS.get(first, first)


def source_nodes(layers: list[onnx.NodeProto], original: onnx.GraphProto) -> dict[str, list[str]]:
    """For each optimised node, the original ones that it computes. ONNX Runtime doesn't record
    that, but a fused node keeps the name or the output of one of them.
    """
    nodes = fed_by(original, [value.name for value in original.input])
    by_name = {node.name: node for node in nodes}
    makers = {out: node for out, node in makers_of(original).items() if node.name in by_name}
    owner: dict[str, int] = {}

    def anchor_of(layer: onnx.NodeProto) -> onnx.NodeProto | None:
        is_cast = layer.name.startswith("InsertedPrecisionFreeCast_")
        if layer.op_type in _INSERTED or is_cast:
            return None
        blocked = _BLOCKED_LAYOUT.fullmatch(layer.name)
        tensors = [blocked[1]] if blocked else []
        tensors += [name.removeprefix("InsertedPrecisionFreeCast_") for name in layer.output]
        return by_name.get(layer.name) or next((makers[n] for n in tensors if n in makers), None)

    def claim_before(node: onnx.NodeProto, index: int) -> None:
        """Go back to the operator that the layer is named for, as from a Relu to its Conv."""
        if layers[index].op_type.endswith(node.op_type):
            return
        for name in set(node.input).difference(layers[index].input):
            if name in makers and makers[name].name not in owner:
                owner[makers[name].name] = index
                claim_before(makers[name], index)

    anchors = [(node, index) for index, layer in enumerate(layers) if (node := anchor_of(layer))]
    owner |= {node.name: index for node, index in anchors}
    for node, index in anchors:
        claim_before(node, index)
    for node in nodes:  # what is left was folded into the last layer that feeds it
        feeding = (makers[name].name for name in names_read_by(node) if name in makers)
        if node.name not in owner and (known := [owner[n] for n in feeding if n in owner]):
            owner[node.name] = max(known)
    found: dict[str, list[str]] = {layer.name: [] for layer in layers}
    for name in filter(owner.__contains__, by_name):
        found[layers[owner[name]].name].append(name)
    return found
