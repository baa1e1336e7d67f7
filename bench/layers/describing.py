"""Giving each profiled layer its kind, its module and its block, and adding them up."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

import onnx

from cabinbench.bench.layers.profile import ProfiledLayer
from cabinbench.bench.layers.results import REFORMATTING, Layer, Total
from cabinbench.export.graphs import attributes_of
from cabinbench.export.nodes import module_of, name_of

MOVING = "moving data"
# Patterns for ONNX's operators and for the back ends' own. A fused layer is of the first kind that
# any of its operators has.
_KINDS = {
    "convolution": r".*Conv(?!ert).*|.*Deconv.*|correlation",
    "matrix product": r".*(Gemm|MatMul|MatrixMultiply|Attention).*|gemm|Einsum",
    "recurrent": "LSTM|GRU|RNN|Loop|Scan",
    "normalisation": r".*Normalization|(Log)?Softmax",
    "pooling": r".*Pool.*|Reduce.*",
    "elementwise": None,  # whatever matches no other
    MOVING: "Concat|Split|Slice|Gather.*|Scatter.*|Pad|Resize|Upsample|Expand|Tile|Shape",
    REFORMATTING: "Reformat|Shuffle|NoOp|Reorder.*|Memcpy.*|Cast|Transpose|Reshape|Flatten|"
    "Squeeze|Unsqueeze|Identity|(Deq|Q)uantizeLinear",
}
_PRODUCTS = ("convolution", "matrix product")
_OURS = {"front/": "(input)", "back/": "(output)"}
_LARGEST_BLOCK = 1 / 3  # of the layers; a larger one is split into its parts


def kind_of(operator: str) -> str:
    kinds = (
        kind for kind, pattern in _KINDS.items() if pattern and re.fullmatch(pattern, operator)
    )
    return next(kinds, "elementwise")


def describe_layers(
    profiled: Sequence[ProfiledLayer], graph: onnx.GraphProto | None, unprofiled_ms: float
) -> list[Layer]:
    """A user's own engine has no `graph`, so its operators are read from the nodes' names."""
    nodes = {name_of(node): node for node in graph.node} if graph else {}
    layers = [_describe(layer, nodes, unprofiled_ms) for layer in profiled]
    blocks = blocks_of([layer.module for layer in layers if layer.module])
    for layer in layers:
        ours = (name for start, name in _OURS.items() if layer.label.startswith(start))
        layer.block = blocks[layer.module] if layer.module else next(ours, None)
    return layers


def _describe(layer: ProfiledLayer, nodes: dict[str, onnx.NodeProto], total: float) -> Layer:
    operators = {
        name: nodes[name].op_type if name in nodes else re.sub(r".*/|_\d+$", "", name)
        for name in layer.nodes
    }
    kinds = {name: kind_of(operator) for name, operator in operators.items()}
    if layer.operator == "kgen":  # it names the convolution whose bias or padding it sees to
        kinds = {name: kind for name, kind in kinds.items() if kind not in _PRODUCTS}
    kind, order = kind_of(layer.operator), list(_KINDS)
    if kind == "elementwise" and layer.nodes and layer.operator not in operators.values():
        kind = min(kinds.values(), key=order.index, default=REFORMATTING)
    elif not (layer.nodes or layer.operator):
        kind = "unknown"
    main = sorted(layer.nodes, key=lambda name: kinds.get(name) != kind)
    if kind == "convolution" and main and main[0] in nodes:
        kind = "grouped convolution" if attributes_of(nodes[main[0]]).get("group", 1) > 1 else kind
    return Layer(
        name=layer.name,
        nodes=layer.nodes,
        operators=list(operators.values()) or [layer.operator or "unknown"],
        module=next((module_of(name) for name in main[:1]), None),
        block=None,
        kind=kind,
        ms=layer.ms,
        share=layer.ms / total,
        precision=layer.precision,
    )


def blocks_of(modules: Collection[str]) -> dict[str, str]:
    """Each module's block: its first name, or more names where that would be too coarse."""
    depths = dict.fromkeys(modules, 1)
    while True:
        blocks = {module: ".".join(module.split(".")[:depth]) for module, depth in depths.items()}
        sizes = Counter(blocks[module] for module in modules)
        too_large = {b for b, size in sizes.items() if size > _LARGEST_BLOCK * len(modules)}
        deeper = [module for module, block in blocks.items() if block in too_large - {module}]
        if not deeper:
            return blocks
        depths |= {module: depths[module] + 1 for module in deeper}


def total_of(name: str, layers: Sequence[Layer]) -> Total:
    ms, share = sum(layer.ms for layer in layers), sum(layer.share for layer in layers)
    return Total(name=name, layers=len(layers), ms=ms, share=share)


def totals_by(key: Callable[[Layer], str], layers: Iterable[Layer]) -> list[Total]:
    """The slowest is first."""
    groups = defaultdict(list)
    for layer in layers:
        groups[key(layer)].append(layer)
    return sorted(map(total_of, groups, groups.values()), key=lambda total: -total.ms)
