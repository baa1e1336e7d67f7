"""Reading from a graph which precision it computes in."""

import onnx
from onnx import TensorProto

from cabinbench.core.errors import ExportError
from cabinbench.core.model.description import Precision
from cabinbench.export.graphs import graphs_in

# In the names of the standard's quantised operators, and of ONNX Runtime's own.
_INT8_MARKS = ("quantize", "qlinear", "integer", "qgemm", "qattention", "qordered")
_OTHER_TYPES = ("BFLOAT16", "FLOAT8", "FLOAT4", "INT4", "UINT4", "INT2", "UINT2")


def precision_of(model: onnx.ModelProto) -> Precision:
    """The lowest that any layer or its weights have."""
    bodies = list(graphs_in(model.graph))
    nodes = [node for body in (*bodies, *model.functions) for node in body.node]
    attributes = [attribute for node in nodes for attribute in node.attribute]
    types = {tensor.data_type for body in bodies for tensor in body.initializer}
    types |= {attribute.t.data_type for attribute in attributes if attribute.HasField("t")}
    types |= {attribute.i for attribute in attributes if attribute.name == "to"}
    operators = {node.op_type.lower() for node in nodes}
    names = {name for name, number in TensorProto.DataType.items() if number in types}
    others = sorted(name.lower() for name in names if name.startswith(_OTHER_TYPES))
    if others or "matmulnbits" in operators:
        raise ExportError(
            f"it holds {others[0] if others else 'block-quantised'} values; "
            "give a graph in fp32, fp16 or int8"
        )
    if any(mark in operator for operator in operators for mark in _INT8_MARKS):
        return "int8"
    return "fp16" if TensorProto.FLOAT16 in types else "fp32"
