"""The FP16 form of a graph."""

import warnings
from copy import deepcopy

import onnx

from cabinbench.export.graphs import drop_unused, element_types, sort_nodes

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


def to_half(model: onnx.ModelProto) -> onnx.ModelProto:
    """Convert a graph to FP16. Its input and output keep their types, and `_WIDE_SUMS` and the
    steps from scores to logits stay in float32.
    """
    from onnxruntime.transformers import float16

    named = deepcopy(model)
    for index, node in enumerate(named.graph.node):
        node.name = node.name or f"{node.op_type}_{index}"  # the converter names casts after nodes
    operators = [*float16.DEFAULT_OP_BLOCK_LIST, *_WIDE_SUMS]
    nodes = [node.name for node in named.graph.node if node.name.startswith("back/")]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # one for each weight too small for half precision
        half: onnx.ModelProto = float16.convert_float_to_float16(
            named, keep_io_types=True, op_block_list=operators, node_block_list=nodes
        )
    sort_nodes(half.graph)
    half.graph.ClearField("value_info")
    _skip_round_trips(half)
    return half


def _skip_round_trips(half: onnx.ModelProto) -> None:
    """The converter casts to half and back between two float32 nodes. That would overflow a
    square before its sum, and round a small probability to 0 before its logarithm.
    """
    types = element_types(half)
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
