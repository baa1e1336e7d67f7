"""The error that each layer's precision adds, and where a NaN or an overflow starts."""

import math
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import TensorProto

from cabinbench.bench.layers.describing import MOVING, kind_of
from cabinbench.bench.layers.results import REFORMATTING, Fault, Layer, NodeError, Rounding
from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.model.description import ModelCard
from cabinbench.core.protocols import Clip, Clips
from cabinbench.engines.model_source import ModelSource
from cabinbench.export.fidelity import Fidelity
from cabinbench.export.mixing.layers import HalfLayers, Int8Layers, Layers
from cabinbench.export.mixing.trials import Trials, clips_to_afford
from cabinbench.export.nodes import makers_of, module_of, name_of, origin_of
from cabinbench.export.overflow import find_overflow
from cabinbench.export.watching import count_multiplications, largest_values, logits_on


def study_rounding(model: ModelSource, precision: str, data: Clips | None) -> Rounding:
    """On the plain graph. Without `data`, the clips are the probes."""
    bundle = model.bundle
    entry, clips = bundle.variants(precision)[0], list(bundle.probes if data is None else data)
    graph, card = onnx.load_from_string(bundle.files[entry.file]), bundle.card
    found = Rounding(
        clips=len(clips),
        generated=data is None,
        faults=find_faults(graph, card, clips, half=precision == "fp16"),
        mixture=entry.mixture,
    )
    layers: Layers
    if precision == "int8":
        layers, keep = Int8Layers(graph), set[str]()
    elif precision == "fp16" and (source := model.float_graph()):
        layers = HalfLayers(source)
        keep = {layer.node for layer in entry.mixture.kept} if entry.mixture else set()
    else:
        return found
    plain = layers.simulation(layers.names)
    exact = np.stack(list(logits_on(plain, card, clips)))
    sound = np.isfinite(exact).all(axis=1)
    if not (layers.names and sound.any()):
        return found
    fidelity = Fidelity(DecisionRule.of(card), exact[sound], 0, entry.compared_within is not None)
    trials = Trials(layers, card, [clips[row] for row in np.flatnonzero(sound)], fidelity)
    together = np.array([each.error for each in trials.run(keep, range(len(trials.clips)))])
    # In FP16, a node that only moves values adds nothing to the rounding of the one before it.
    idle = {name_of(n) for n in plain.graph.node if kind_of(n.op_type) in (MOVING, REFORMATTING)}
    names = [n for n in layers.names if n not in keep and (precision == "int8" or n not in idle)]
    work = sum(count_multiplications(plain, card, clips[0]).values())
    rows = np.argsort(-together, kind="stable")[: clips_to_afford(len(names), work)].tolist()
    errors = trials.errors_alone(names, rows, model.progress).max(axis=1).tolist()
    found.error, found.clips_a_node = max(filter(math.isfinite, together), default=None), len(rows)
    found.nodes = [
        NodeError(node=name, module=module_of(name), error=error if error < math.inf else None)
        for error, name in sorted(zip(errors, names, strict=True), reverse=True)
    ]
    return found


def find_faults(
    graph: onnx.ModelProto, card: ModelCard, clips: Sequence[Clip], *, half: bool
) -> list[Fault]:
    """The first overflow and the first NaN, as a GPU would have them."""
    makers, overflow = makers_of(graph.graph), find_overflow(graph, clips, card) if half else None
    as_on_gpu = overflow.graph if overflow else graph
    sizes = largest_values(as_on_gpu, card, clips, TensorProto.FLOAT, TensorProto.FLOAT16)
    nodes = [(name_of(makers[name]), size) for name, size in sizes.items() if name in makers]
    lost = sum(not np.isfinite(logits).all() for logits in logits_on(as_on_gpu, card, clips))
    # In float32, an infinity that changes no answer is there on purpose, as a mask.
    infinite = next((node for node, size in nodes if size == math.inf and lost), None)
    faults = []
    if first := overflow.node if overflow else infinite:
        faults.append(Fault(kind="overflow", node=first, module=module_of(first), clips_lost=lost))
    if first := next((node for node, size in nodes if math.isnan(size)), None):
        faults.append(Fault(kind="nan", node=first, module=module_of(first), clips_lost=lost))
    return faults


def add_errors(layers: Sequence[Layer], nodes: Sequence[NodeError]) -> None:
    """A node may be spread over several layers. Its error goes to the slowest that computes it."""
    homes = {
        origin_of(name): layer
        for layer in sorted(layers, key=lambda layer: (layer.kind != REFORMATTING, layer.ms))
        for name in layer.nodes
    }
    for layer in layers if nodes and homes else ():
        layer.error = 0.0
    for node in sorted(nodes, key=lambda node: math.inf if node.error is None else node.error):
        if node.node in homes:
            homes[node.node].error = node.error
