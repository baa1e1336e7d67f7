"""Which nodes of a graph can work on stacked frames, and at what pitch."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper, shape_inference

from cabinbench.export.graphs import STANDARD, dims_of, names_read_by

CHANNEL_BLOCK = 16
_WASTE = 1.04  # more rows than this cost more than changing the pitch later
# Each is finite wherever its input is, so what lies in spare rows can always be zeroed.
_ONE_BY_ONE = {"Clip", "HardSigmoid", "HardSwish", "Identity", "LeakyRelu", "Relu", "Sigmoid"}
_PAIRWISE = {"Add", "Mul", "Sub"}


@dataclass(frozen=True)
class Volume:
    """A tensor's sizes after the batch."""

    channels: int
    frames: int
    height: int
    width: int

    @property
    def is_pooled(self) -> bool:
        return self.frames == self.height == self.width == 1


@dataclass(frozen=True)
class Convolution:
    """One that keeps every frame. Pairs are down and across."""

    weights: NDArray[Any]
    bias: NDArray[Any] | None
    groups: int
    strides: tuple[int, int]
    dilations: tuple[int, int, int]
    rows_padded: int
    columns_padded: tuple[int, int]

    @property
    def is_depthwise(self) -> bool:
        return self.groups == len(self.weights) > 1 and self.weights.shape[1] == 1


@dataclass(frozen=True)
class Need:
    """What a tensor's readers ask of its pitch, the rows from one frame's top to the next's."""

    least: int = 1
    multiple: int = 1

    def with_also(self, other: "Need") -> "Need":
        return Need(max(self.least, other.least), math.lcm(self.multiple, other.multiple))

    @property
    def pitch(self) -> int:
        return -(-self.least // self.multiple) * self.multiple

    def is_met_by(self, pitch: int) -> bool:
        return pitch >= self.least and pitch % self.multiple == 0


class Survey:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.nodes = list(model.graph.node)
        self._constants = {tensor.name: tensor for tensor in model.graph.initializer}
        for node in self.nodes:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self._constants[node.output[0]] = node.attribute[0].t
            elif node.op_type == "Identity" and node.input[0] in self._constants:
                self._constants[node.output[0]] = self._constants[node.input[0]]
        values = shape_inference.infer_shapes(model, data_prop=True).graph.value_info
        self.volumes = {
            value.name: Volume(*filter(None, dims[1:]))
            for value in values
            if len(dims := dims_of(value)) == 5
            and all(dims[1:])
            and value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
            and value.name not in self._constants
        }
        self.batches = {
            value.name: value.type.tensor_type.shape.dim[0].dim_param or None
            for value in values
            if value.name in self.volumes
        }
        self.convolutions = {
            node.output[0]: found for node in self.nodes if (found := self._convolution(node))
        }
        self.sinking, self.marking = self._plan_zeroing()
        self.needs = {name: Need(volume.height) for name, volume in self.volumes.items()}
        self._near_needs = dict(self.needs)
        for node in reversed(self.nodes):
            self._hand_need_back(node)

    @property
    def multiplications(self) -> int:
        """For one clip, in the convolutions that can be rewritten."""
        results = ((layer, self.volumes[name]) for name, layer in self.convolutions.items())
        return sum(layer.weights.size * v.frames * v.height * v.width for layer, v in results)

    def constant(self, name: str) -> NDArray[Any] | None:
        return numpy_helper.to_array(self._constants[name]) if name in self._constants else None

    def kind_of(self, node: onnx.NodeProto) -> str | None:
        """`convolution`, `mean`, `norm` or `elementwise`; None if it needs the frames apart."""
        moving = [name for name in node.input if name and name not in self._constants]
        if node.domain not in STANDARD or not moving or len(node.output) > 1:
            return None
        if not all(name in self.volumes for name in (*moving, node.output[0])):
            return None
        result = self.volumes[node.output[0]]
        if node.output[0] in self.convolutions:
            return "convolution"
        if node.op_type in ("GlobalAveragePool", "ReduceMean"):
            is_whole = result.is_pooled and result.channels == self.volumes[moving[0]].channels
            axes = {axis % 5 for axis in attributes_of(node).get("axes", [2, 3, 4])}
            return "mean" if is_whole and axes == {2, 3, 4} else None
        if node.op_type == "BatchNormalization":
            return "norm" if moving == node.input[:1] else None
        scalars = all(
            math.prod(self._constants[name].dims) == 1 and len(self._constants[name].dims) < 5
            for name in node.input
            if name in self._constants
        )
        fitting = (result, Volume(result.channels, 1, 1, 1))
        alike = all(self.volumes[name] in fitting for name in moving)
        is_known = node.op_type in _ONE_BY_ONE | _PAIRWISE
        return "elementwise" if is_known and scalars and alike else None

    def own_need(self, node: onnx.NodeProto) -> Need:
        """Of a convolution."""
        layer = self.convolutions[node.output[0]]
        return Need(self.volumes[node.input[0]].height + layer.rows_padded, layer.strides[0])

    def near_need(self, node: onnx.NodeProto) -> Need:
        """Of a convolution and the next ones."""
        return self._need_with(node, self._near_needs[node.output[0]])

    def _need_with(self, node: onnx.NodeProto, after: Need) -> Need:
        own = self.own_need(node)
        both = own.with_also(Need(own.multiple * after.least, own.multiple * after.multiple))
        return both if own.multiple == 1 or both.pitch <= _WASTE * own.pitch else own

    def _plan_zeroing(self) -> tuple[set[str], set[str]]:
        """The results of convolutions that only a ReLU reads, for a kernel that reaches across a
        frame's edge. Then those from which marks would reach such a convolution unharmed.
        """
        reads = Counter(name for node in self.nodes for name in names_read_by(node))
        crossed, sinking, marking = set[str](), set[str](), set[str]()
        for node in reversed(self.nodes):
            result = node.output[0]
            if layer := self.convolutions.get(result):
                crossed.update(node.input[:1] if layer.rows_padded else ())
                if result in sinking and layer.groups == 1 and layer.weights[0, 0].size == 1:
                    marking.add(node.input[0])
            elif node.op_type == "Relu" and result in crossed and reads[node.input[0]] == 1:
                sinking.add(node.input[0])
            if result in marking and node.op_type in ("Relu", "Add"):
                marking.add(min(node.input, key=self.convolutions.__contains__))
        return sinking & self.convolutions.keys(), marking & self.convolutions.keys()

    def _hand_need_back(self, node: onnx.NodeProto) -> None:
        kind, result = self.kind_of(node), node.output[0]
        for name in node.input if kind else ():
            if name in self.volumes and kind == "convolution":
                whole = self._need_with(node, self.needs[result])
                self.needs[name] = self.needs[name].with_also(whole)
                self._near_needs[name] = self._near_needs[name].with_also(self.own_need(node))
            elif self.volumes.get(name) == self.volumes[result]:
                self.needs[name] = self.needs[name].with_also(self.needs[result])
                self._near_needs[name] = self._near_needs[name].with_also(self._near_needs[result])

    def _convolution(self, node: onnx.NodeProto) -> Convolution | None:
        if node.op_type != "Conv" or not {node.input[0], node.output[0]} <= self.volumes.keys():
            return None
        stated, stored = attributes_of(node), [self.constant(n) for n in node.input[1:] if n]
        weights, bias = [*stored, None][:2]
        if weights is None or any(part is None for part in stored):
            return None
        strides, dilations = stated.get("strides", [1] * 3), stated.get("dilations", [1] * 3)
        pads, groups = stated.get("pads", [0] * 6), stated.get("group", 1)
        layer = Convolution(
            weights,
            bias,
            groups,
            (strides[1], strides[2]),
            (dilations[0], dilations[1], dilations[2]),
            pads[1],
            (pads[2], pads[5]),
        )
        is_centred = all(
            2 * pads[axis] == 2 * pads[axis + 3] == dilations[axis] * (weights.shape[axis + 2] - 1)
            for axis in (0, 1)
        )
        in_blocks = not (len(weights) % CHANNEL_BLOCK or weights.shape[1] * groups % CHANNEL_BLOCK)
        is_plain = stated.get("auto_pad", b"NOTSET") == b"NOTSET" and strides[0] == 1
        can_pad = groups == 1 or layer.is_depthwise or in_blocks
        return layer if is_plain and is_centred and can_pad else None


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
