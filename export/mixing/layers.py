"""A graph as layers, each of which can run in the lower precision or stay in float32."""

from collections import defaultdict
from collections.abc import Collection
from copy import deepcopy
from typing import Protocol

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from cabinbench.export.graphs import constant_tensors, drop_unused, element_types, set_nodes
from cabinbench.export.half import is_always_float, to_half
from cabinbench.export.nodes import makers_of, name_of, types_of_ends


class Layers(Protocol):
    @property
    def names(self) -> list[str]:
        """The nodes that the precision can take, in the graph's order."""

    def graph(self, keep: Collection[str]) -> onnx.ModelProto:
        """The graph to ship, with these in float32."""

    def simulation(self, keep: Collection[str]) -> onnx.ModelProto:
        """A graph with which ONNX Runtime rounds as a GPU would."""


class Int8Layers:
    """Those of a Q/DQ graph. The Add of a skip connection goes with the convolution that TensorRT
    fuses it into, since its pair is there only for that.
    """

    def __init__(self, quantised: onnx.ModelProto) -> None:
        self._model, makers = quantised, makers_of(quantised.graph)

        def before_pair(name: str) -> str | None:
            for operator in ("DequantizeLinear", "QuantizeLinear"):
                if name not in makers or makers[name].op_type != operator:
                    return None
                name = makers[name].input[0]
            return name

        def convolution_before(name: str) -> str | None:
            node = makers.get(name)
            if node and node.op_type == "BatchNormalization":
                return convolution_before(node.input[0])
            return name_of(node) if node and node.op_type == "Conv" else None

        # For each layer: the index of a node, one of its inputs, and that tensor in float32.
        self._bypasses = defaultdict[str, list[tuple[int, int, str]]](list)
        for index, node in enumerate(quantised.graph.node):
            fused = map(convolution_before, node.input if node.op_type == "Add" else ())
            layer = next(filter(None, fused), name_of(node))
            for slot, name in enumerate(node.input):
                if source := before_pair(name):
                    self._bypasses[layer].append((index, slot, source))
        self.names = list(self._bypasses)

    def graph(self, keep: Collection[str]) -> onnx.ModelProto:
        model = deepcopy(self._model)
        for layer in keep:
            for index, slot, source in self._bypasses[layer]:
                model.graph.node[index].input[slot] = source
        drop_unused(model.graph)
        return model

    simulation = graph


class HalfLayers:
    """Those of a float32 graph that is to be FP16. Each node with a float tensor is one."""

    def __init__(self, source: onnx.ModelProto) -> None:
        self._model, self._constants = source, constant_tensors(source.graph)
        types = element_types(source) | types_of_ends(source.graph)
        types |= {name: tensor.data_type for name, tensor in self._constants.items()}
        self._floats = {name for name, kind in types.items() if kind == TensorProto.FLOAT}
        self._tensors = {
            name_of(node): floats
            for node in source.graph.node
            if node.op_type not in ("Constant", "Shape") and not is_always_float(node)
            if (floats := self._floats.intersection((*node.input, *node.output)))
        }
        self.names = list(self._tensors)

    def touching(self, tensors: Collection[str]) -> list[str]:
        """The layers that read or make any of these."""
        return [name for name, own in self._tensors.items() if not own.isdisjoint(tensors)]

    def graph(self, keep: Collection[str]) -> onnx.ModelProto:
        return to_half(self._model, keep)

    def simulation(self, keep: Collection[str]) -> onnx.ModelProto:
        """A float32 graph in which each FP16 layer's inputs and outputs are rounded. ONNX Runtime
        skips that rounding between the layers of a real FP16 graph.
        """
        from onnxruntime.transformers.float16 import convert_np_to_float16

        model, nodes, rounded = deepcopy(self._model), [], dict[str, str]()

        def round_to(result: str, source: str) -> str:
            if source in self._constants:  # the converter cuts these to the largest finite value
                exact = numpy_helper.to_array(self._constants[source])
                cut = convert_np_to_float16(exact.ravel()).astype(np.float32).reshape(exact.shape)
                model.graph.initializer.append(numpy_helper.from_array(cut, result))
            else:
                half = f"{result}/half"
                nodes.append(helper.make_node("Cast", [source], [half], to=TensorProto.FLOAT16))
                nodes.append(helper.make_node("Cast", [half], [result], to=TensorProto.FLOAT))
            return result

        for node in model.graph.node:
            node.name = name_of(node)
            floats = set() if node.name in keep else self._tensors.get(node.name, set())
            # Resize's other inputs are its scales, which are always float32.
            for slot, name in enumerate(node.input[: 1 if node.op_type == "Resize" else None]):
                if name in floats:
                    rounded[name] = rounded.get(name) or round_to(f"{name}/rounded", name)
                    node.input[slot] = rounded[name]
            nodes.append(node)
            for slot, name in enumerate(node.output):
                if name in floats:
                    node.output[slot] = f"{name}/exact"
                    rounded[name] = round_to(name, node.output[slot])
        set_nodes(model.graph, nodes)
        drop_unused(model.graph)
        return model
