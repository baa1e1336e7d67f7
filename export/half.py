"""The FP16 form of a graph."""

import warnings
from collections.abc import Collection

import onnx

from cabinbench.export.graphs import constant_tensors, drop_unused, element_types, sort_nodes
from cabinbench.export.nodes import name_of, origin_of, types_of_ends, with_names

# Sums over a whole feature map overflow in half precision, as X3D's do.
_WIDE_SUMS = [
    "AveragePool",
    "GlobalAveragePool",
    "InstanceNormalization",
    "LayerNormalization",
    "Pow",
    "ReduceL2",
    "ReduceMean",
    "ReduceSum",
]


def is_always_float(node: onnx.NodeProto) -> bool:
    """`_WIDE_SUMS`, the steps from scores to logits, and what has no half-precision form."""
    from onnxruntime.transformers.float16 import DEFAULT_OP_BLOCK_LIST

    is_blocked = node.op_type in _WIDE_SUMS or node.op_type in DEFAULT_OP_BLOCK_LIST
    return is_blocked or name_of(node).startswith("back/")


def to_half(model: onnx.ModelProto, keep: Collection[str] = ()) -> onnx.ModelProto:
    """Convert a graph to FP16. Its inputs and outputs keep their types. The nodes named in `keep`
    stay in float32, as do those that always do.
    """
    from onnxruntime.transformers import float16

    named = with_names(model)  # the converter names casts after nodes
    kept = [node for node in named.graph.node if origin_of(node.name) in keep]
    _give_own_weights(named.graph, kept)
    operators = [*float16.DEFAULT_OP_BLOCK_LIST, *_WIDE_SUMS]
    nodes = [node.name for node in (*kept, *filter(is_always_float, named.graph.node))]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # one for each weight too small for half precision
        half: onnx.ModelProto = float16.convert_float_to_float16(
            named, keep_io_types=True, op_block_list=operators, node_block_list=nodes
        )
    sort_nodes(half.graph)
    half.graph.ClearField("value_info")
    _skip_round_trips(half)
    return half


def _give_own_weights(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> None:
    """The converter halves every Constant, and any weight that a half-precision node reads too."""
    constants = constant_tensors(graph)
    for node in nodes:
        for slot, name in enumerate(node.input):
            if name in constants and constants[name].data_type == onnx.TensorProto.FLOAT:
                graph.initializer.append(constants[name])
                graph.initializer[-1].name = node.input[slot] = f"{node.name}/kept/{slot}"


def _skip_round_trips(half: onnx.ModelProto) -> None:
    """The converter casts to half and back between two float32 nodes. That would overflow a
    square before its sum, and round a small probability to 0 before its logarithm.
    """
    types = element_types(half) | types_of_ends(half.graph)
    casts = [node for node in half.graph.node if node.op_type == "Cast"]
    before: dict[str, str] = {}
    for node in casts:
        source = before.get(node.input[0], node.input[0])
        if types.get(source) != onnx.TensorProto.FLOAT:
            continue
        if types.get(node.output[0]) == onnx.TensorProto.FLOAT16:
            before[node.output[0]] = source
        else:
            node.input[0] = source
    drop_unused(half.graph)
