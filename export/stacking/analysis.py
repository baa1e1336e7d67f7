"""Which nodes of a graph can work on stacked frames, and at what pitch.

The pitch is the number of rows from the top of one frame to the top of the next.
"""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper, shape_inference

from cabinbench.export.graphs import (
    STANDARD,
    attributes_of,
    constant_tensors,
    dims_of,
    names_read_by,
)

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
    """A 3-D convolution that keeps every frame. The lists are its ONNX attributes."""

    weights: NDArray[Any]
    bias: NDArray[Any] | None
    groups: int
    strides: list[int]
    dilations: list[int]
    pads: list[int]

    @property
    def rows_padded(self) -> int:
        return self.pads[1]

    @property
    def is_depthwise(self) -> bool:
        return self.groups == len(self.weights) > 1 and self.weights.shape[1] == 1


@dataclass(frozen=True)
class PitchNeed:
    """The pitches that suit a tensor's readers: at least `least`, and a multiple of `multiple`."""

    least: int = 1
    multiple: int = 1

    def combine(self, other: "PitchNeed") -> "PitchNeed":
        return PitchNeed(max(self.least, other.least), math.lcm(self.multiple, other.multiple))

    @property
    def pitch(self) -> int:
        return -(-self.least // self.multiple) * self.multiple

    def is_met_by(self, pitch: int) -> bool:
        return pitch >= self.least and pitch % self.multiple == 0


class GraphAnalysis:
    """What the rewrite needs to know about a graph before it changes any node."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.nodes = list(model.graph.node)
        self._constants = constant_tensors(model.graph)
        for node in self.nodes:
            if node.op_type == "Identity" and node.input[0] in self._constants:
                self._constants[node.output[0]] = self._constants[node.input[0]]
        self.volumes: dict[str, Volume] = {}
        self.batches: dict[str, str | None] = {}
        for value in shape_inference.infer_shapes(model, data_prop=True).graph.value_info:
            sizes, tensor = dims_of(value)[1:], value.type.tensor_type
            is_data = tensor.elem_type == TensorProto.FLOAT and value.name not in self._constants
            if is_data and len(sizes) == 4 and all(sizes):
                self.volumes[value.name] = Volume(*filter(None, sizes))
                self.batches[value.name] = tensor.shape.dim[0].dim_param or None
        self.convolutions = {
            node.output[0]: found for node in self.nodes if (found := self._convolution(node))
        }
        self.sinking, self.marking = self._plan_zeroing()
        self.needs = {name: PitchNeed(volume.height) for name, volume in self.volumes.items()}
        self._near_needs = dict(self.needs)
        for node in reversed(self.nodes):
            self._propagate_need(node)

    @property
    def multiplications(self) -> int:
        """How many one clip takes, in the convolutions that can be rewritten."""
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

    def own_need(self, node: onnx.NodeProto) -> PitchNeed:
        """The pitch that a convolution needs in its input."""
        layer = self.convolutions[node.output[0]]
        return PitchNeed(self.volumes[node.input[0]].height + layer.rows_padded, layer.strides[1])

    def near_need(self, node: onnx.NodeProto) -> PitchNeed:
        """The pitch that suits both a convolution and the next ones after it."""
        return self._need_with(node, self._near_needs[node.output[0]])

    def _need_with(self, node: onnx.NodeProto, after: PitchNeed) -> PitchNeed:
        own = self.own_need(node)
        both = own.combine(PitchNeed(own.multiple * after.least, own.multiple * after.multiple))
        return both if own.multiple == 1 or both.pitch <= _WASTE * own.pitch else own

    def _plan_zeroing(self) -> tuple[set[str], set[str]]:
        """Find the convolutions whose spare rows can be zeroed for free (see `rewrite`).

        The first set has those whose result only a ReLU reads, before a kernel that reaches across
        a frame's edge. The second has those from which marks would reach the first unchanged.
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

    def _propagate_need(self, node: onnx.NodeProto) -> None:
        kind, result = self.kind_of(node), node.output[0]
        for name in node.input if kind else ():
            if name in self.volumes and kind == "convolution":
                whole = self._need_with(node, self.needs[result])
                self.needs[name] = self.needs[name].combine(whole)
                self._near_needs[name] = self._near_needs[name].combine(self.own_need(node))
            elif self.volumes.get(name) == self.volumes[result]:
                self.needs[name] = self.needs[name].combine(self.needs[result])
                self._near_needs[name] = self._near_needs[name].combine(self._near_needs[result])

    def _convolution(self, node: onnx.NodeProto) -> Convolution | None:
        if node.op_type != "Conv" or not {node.input[0], node.output[0]} <= self.volumes.keys():
            return None
        stated, stored = attributes_of(node), [self.constant(n) for n in node.input[1:] if n]
        weights, bias = [*stored, None][:2]
        if weights is None or any(part is None for part in stored):
            return None
        strides, dilations = stated.get("strides", [1] * 3), stated.get("dilations", [1] * 3)
        pads, groups = stated.get("pads", [0] * 6), stated.get("group", 1)
        layer = Convolution(weights, bias, groups, strides, dilations, pads)
        is_centred = all(
            2 * pads[axis] == 2 * pads[axis + 3] == dilations[axis] * (weights.shape[axis + 2] - 1)
            for axis in (0, 1)
        )
        in_blocks = not (len(weights) % CHANNEL_BLOCK or weights.shape[1] * groups % CHANNEL_BLOCK)
        is_plain = stated.get("auto_pad", b"NOTSET") == b"NOTSET" and strides[0] == 1
        can_pad = groups == 1 or layer.is_depthwise or in_blocks
        return layer if is_plain and is_centred and can_pad else None
