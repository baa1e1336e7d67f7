"""The stand-in TensorRT's fused layers, as its inspector and its profiler report them.

A Relu is fused into the node before it, and a reformat comes first. Of the time of a call, a
convolution takes ten times as much as any other layer.
"""

import json
from enum import IntEnum

import onnx

from tests.stand_ins.cuda import COMPUTE_MS

LayerInformationFormat = IntEnum("LayerInformationFormat", ["ONELINE", "JSON"], start=0)
_FORMATS = {onnx.TensorProto.FLOAT16: "Channel major FP16 format", onnx.TensorProto.UINT8: "UInt8"}


class IProfiler:
    def __init__(self):
        self.initialised = True


def fused_layers(graph):
    model = onnx.shape_inference.infer_shapes(graph).graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*model.input, *model.value_info)}
    dequantised = {node.output[0] for node in model.node if node.op_type == "DequantizeLinear"}
    groups = []
    for node in model.node:
        if node.op_type == "Relu":
            groups[-1].append(node)
        elif node.op_type not in ("Constant", "QuantizeLinear", "DequantizeLinear"):
            groups.append([node])
    layers = []
    for nodes in groups:
        data = nodes[0].input[0]
        form = "Int8" if data in dequantised else _FORMATS.get(types.get(data), "Float")
        layers.append(
            {
                "Name": " + ".join(node.name or node.output[0] for node in nodes),
                "LayerType": "CaskConvolution" if nodes[0].op_type == "Conv" else "fusion",
                "Inputs": [{"Format/Datatype": form}],
                "Metadata": "\x1e".join(f"[ONNX Layer: {node.name}]" for node in nodes),
            }
        )
    name = f"Reformatting CopyNode for Input Tensor 0 to {layers[0]['Name']}"
    return [layers[0] | {"Name": name, "LayerType": "Reformat", "Metadata": ""}, *layers]


def report(profiler, graph):
    assert profiler.initialised, "the base class's __init__ wasn't called"
    weights = {x["Name"]: 10 if "Conv" in x["LayerType"] else 1 for x in fused_layers(graph)}
    for name, weight in weights.items():
        profiler.report_layer_time(name, COMPUTE_MS * weight / sum(weights.values()))


class Inspector:
    def __init__(self, engine):
        self._engine, self.execution_context = engine, None

    def get_engine_information(self, form):
        assert form is LayerInformationFormat.JSON
        self._engine.trt.cuda.require_context()
        layers = fused_layers(self._engine.graph)
        if "details" in self._engine.trt.refused:  # as if it was built without them
            layers = [layer["Name"] for layer in layers]
        return json.dumps({"Layers": layers}).replace("\\u001e", "\x1e")
