"""The rewrite of a graph to stacked frames.

(N, C, T, H, W) becomes (N, C, T x P, W): each frame is followed by spare rows, up to the pitch P,
and channels are padded to whole blocks. Time is then a dilation of P down the image. Spare rows
and channels hold finite values that nothing real depends on; a kernel that reads across a frame's
edge has the rows zeroed first.

Zeroing costs a pass over the tensor, which a ReLU can save. The convolution before it *sinks* the
spare rows far below zero, and the ReLU then zeroes them. To tell which rows are spare, it reads
*marks*: a spare channel that an earlier convolution filled with `_MARK` in just those rows.
"""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from cabinbench.export.graphs import attributes_of, drop_unused, names_read_by, set_nodes
from cabinbench.export.nodes import STACKED, name_of
from cabinbench.export.stacking.analysis import (
    CHANNEL_BLOCK,
    Convolution,
    GraphAnalysis,
    PitchNeed,
    Volume,
)
from cabinbench.export.wrapping import Chain

LEAST_WORK = 20_000_000  # multiplications a clip; fewer take under a millisecond
# Their product is below any activation, also in half precision, which cuts the weight to -1e4.
_MARK, _SINK = 16, -1e30
_IMAGE_CHANNELS = 4  # a first layer has kernels of its own for this few


@dataclass(frozen=True)
class Stacked:
    """A tensor in stacked form."""

    name: str
    volume: Volume
    pitch: int
    channels: int
    origin: str
    """The tensor that was stacked first, which has the same batch."""
    spare: Literal["any", "zero", "sunk"] = "any"
    """What its spare rows hold. Sunk ones are far below zero."""
    last_channel: Literal["any", "zero", "marks"] = "any"
    """What that holds, if it is spare. Marks are `_MARK` in spare rows, and 0 in real ones."""


def stack_frames(model: onnx.ModelProto) -> onnx.ModelProto | None:
    """Rewrite a float32 graph, keeping its answers. None if there is too little to rewrite."""
    if not any(len(tensor.dims) == 5 for tensor in model.graph.initializer):
        return None
    analysis = GraphAnalysis(model)
    if analysis.multiplications <= LEAST_WORK:
        return None
    rewriter = _Rewriter(analysis)
    for node in analysis.nodes:
        rewriter.add_node(node)
    result = deepcopy(model)
    set_nodes(result.graph, rewriter.chain.nodes)
    result.graph.initializer.extend(rewriter.chain.constants)
    result.graph.value_info.extend(rewriter.shapes)
    drop_unused(result.graph)
    return result


class _Rewriter:
    def __init__(self, analysis: GraphAnalysis) -> None:
        self._graph, self.chain = analysis, Chain("", "stacked")
        self._op = self.chain.apply
        self._stacked: dict[str, Stacked] = {}
        self.shapes: list[onnx.ValueInfoProto] = []
        self._only_stacked: set[str] = set()
        self._planes: dict[tuple[object, ...], str] = {}

    def add_node(self, node: onnx.NodeProto) -> None:
        kind = self._graph.kind_of(node)
        if kind == "convolution" or (kind and self._only_stacked.intersection(node.input)):
            first = len(self.chain.nodes)
            self._stacked[node.output[0]] = getattr(self, f"_{kind}")(node)
            for part in self.chain.nodes[first:]:
                part.name = name_of(node) + STACKED + part.name.rpartition("/")[2]
            self._only_stacked.add(node.output[0])
        else:
            for name in sorted(names_read_by(node)):
                self._unstack(name)
            self.chain.nodes.append(node)

    def _convolution(self, node: onnx.NodeProto) -> Stacked:
        layer, name = self._graph.convolutions[node.output[0]], node.input[0]
        before, after = self._graph.volumes[name], self._graph.volumes[node.output[0]]
        is_image = before.channels <= _IMAGE_CHANNELS and layer.groups == 1
        channels = before.channels if is_image and name not in self._only_stacked else None
        # The pitch is changed for later layers where that copies least.
        is_narrow = before.channels < after.channels
        need = (self._graph.near_need if is_narrow else self._graph.own_need)(node)
        source = self._stack_for(name, need, channels)
        if layer.rows_padded and source.spare != "zero":
            mask = self._row_values(source, np.ones(source.channels), real=1, spare=0)
            source = replace(source, name=self._op("Mul", source.name, mask))
        made = _round_to_blocks(after.channels)
        weights = _padded(layer.weights, made, source.channels if layer.groups == 1 else 0)
        bias = [] if layer.bias is None else [_padded(layer.bias, made)]
        result = Stacked("", after, source.pitch // layer.strides[1], made, source.origin)
        result, total = self._start_sum(node.output[0], source, result, weights)
        for kernel, dilation, (top, bottom) in _kernels(layer, weights, source.pitch):
            part = self._op(
                "Conv",
                source.name,
                kernel,
                *bias,
                group=made if layer.is_depthwise else layer.groups,
                kernel_shape=kernel.shape[2:],
                strides=layer.strides[1:],
                dilations=[dilation, layer.dilations[2]],
                pads=[top, layer.pads[2], bottom, layer.pads[5]],
            )
            total, bias = self._op("Add", part, total) if total else part, []
        return replace(result, name=str(total))

    def _start_sum(
        self, name: str, source: Stacked, result: Stacked, weights: NDArray[Any]
    ) -> tuple[Stacked, str | None]:
        """What a convolution's result will hold, and what its sum starts from.

        Sinking spare rows lets a ReLU zero them, which saves a pass over a wide tensor. Where
        the source has marks, one more of `weights` does it.
        """
        has_room = result.channels > result.volume.channels
        if name in self._graph.sinking:
            result = replace(result, spare="sunk")
            if source.last_channel == "marks" and weights.shape[1:] == (source.channels, 1, 1, 1):
                weights[:, -1] = _SINK
                return result, None
            return result, self._row_values(result, np.full(result.channels, _SINK))
        if has_room and name in self._graph.marking:
            only_last = np.arange(result.channels) == result.channels - 1
            return replace(result, last_channel="marks"), self._row_values(result, only_last)
        return replace(result, last_channel="zero" if has_room else "any"), None

    def _elementwise(self, node: onnx.NodeProto) -> Stacked:
        volumes = self._graph.volumes
        result = volumes[node.output[0]]
        whole = [name for name in node.input if volumes.get(name) == result]
        need = self._graph.needs[node.output[0]]
        known = [self._stacked[name].pitch for name in whole if name in self._stacked]
        pitch, inputs = max(known, key=need.is_met_by, default=need.pitch), []
        for name in node.input:
            if name in whole:
                name = self._stack(name, pitch).name
            elif name in volumes:
                name = self._broadcast(name, result.frames * pitch, result.width)
            inputs.append(name)
        name = self._op(node.op_type, *inputs, **attributes_of(node))
        first = replace(self._stacked[whole[0]], name=name)
        if node.op_type == "Relu":
            return replace(first, spare="any" if first.spare == "any" else "zero")
        ends = sorted(self._stacked[part].last_channel for part in whole)
        keeps_marks = node.op_type == "Add" and ends == ["marks", "zero"]
        return replace(first, spare="any", last_channel="marks" if keeps_marks else "any")

    def _norm(self, node: onnx.NodeProto) -> Stacked:
        source = self._stacked[node.input[0]]
        stored = (np.asarray(self._graph.constant(name)) for name in node.input[1:])
        padded = (_padded(values, source.channels, fill=1) for values in stored)
        name = self._op(node.op_type, source.name, *padded, **attributes_of(node))
        return replace(source, name=name, spare="any", last_channel="any")

    def _mean(self, node: onnx.NodeProto) -> Stacked:
        source = self._stacked[node.input[0]]
        frame = [source.volume.height, source.volume.width]
        each = self._op("AveragePool", source.name, kernel_shape=frame, strides=[source.pitch, 1])
        name = self._op("GlobalAveragePool", each)
        pooled = self._graph.volumes[node.output[0]]
        return Stacked(name, pooled, 1, source.channels, source.origin)

    def _broadcast(self, name: str, rows: int, columns: int) -> str:
        """ONNX Runtime broadcasts slowly in its blocked layout, and enlarges quickly."""
        pooled = self._stack(name, 1)
        spread = self._op(
            "Resize",
            pooled.name,
            "",
            np.array([1, 1, rows, columns], np.float32),
            mode="nearest",
            coordinate_transformation_mode="asymmetric",
            nearest_mode="floor",
        )
        # Shape inference loses the batch here, and without it no sum is fused.
        dims = [self._graph.batches[name], pooled.channels, rows, columns]
        self.shapes.append(helper.make_tensor_value_info(spread, onnx.TensorProto.FLOAT, dims))
        return spread

    def _row_values(
        self, like: Stacked, weights: NDArray[Any], real: float = 0, spare: float = _MARK
    ) -> str:
        """Each channel's weight, times `real` or `spare` by the row. As a constant it would take
        ONNX Runtime out of its blocked layout and back, so a convolution makes it from the batch.
        """
        volume, key = like.volume, (like.origin, like.volume, like.pitch, real, spare)
        if key not in self._planes:
            is_real = np.arange(volume.frames * like.pitch) % like.pitch < volume.height
            corner = _integers(0, 0, 0), _integers(1, 1, 1), _integers(1, 2, 3)
            self._op("Slice", like.origin, *corner)
            self.chain.then("Mul", np.array(0, np.float32))
            plane = np.tile(np.where(is_real, real, spare)[:, None], volume.width)
            self._planes[key] = self.chain.then("Add", plane.astype(np.float32))
        weights = weights.astype(np.float32).reshape(-1, 1, 1, 1)
        return self._op("Conv", self._planes[key], weights, kernel_shape=[1, 1])

    def _stack_for(self, name: str, need: PitchNeed, channels: int | None) -> Stacked:
        known = self._stacked.get(name)
        fits = known is not None and need.is_met_by(known.pitch)
        wanted = self._graph.needs[name].pitch
        return self._stack(name, known.pitch if known and fits else wanted, channels)

    def _stack(self, name: str, pitch: int, channels: int | None = None) -> Stacked:
        volume, known = self._graph.volumes[name], self._stacked.get(name)
        channels = channels or _round_to_blocks(volume.channels)
        if known and (known.pitch, known.channels) == (pitch, channels):
            return known
        self._unstack(name)
        after = [0, channels - volume.channels, 0, pitch - volume.height, 0]
        padded = self._op("Pad", name, _integers(0, 0, 0, 0, 0, *after))
        shape = _integers(0, channels, volume.frames * pitch, volume.width)
        tall = self._op("Reshape", padded, shape)
        self._stacked[name] = Stacked(tall, volume, pitch, channels, tall, "zero")
        return self._stacked[name]

    def _unstack(self, name: str) -> None:
        """Add the nodes that restore this tensor to its original five axes."""
        if name not in self._only_stacked:
            return
        self._only_stacked.remove(name)
        source = self._stacked[name]
        volume = source.volume
        shape = _integers(0, source.channels, volume.frames, source.pitch, volume.width)
        ends = _integers(volume.channels, volume.height)
        apart = self._op("Reshape", source.name, shape)
        self._op("Slice", apart, _integers(0, 0), ends, _integers(1, 3))
        self.chain.nodes[-1].output[0] = name


def _kernels(
    layer: Convolution, weights: NDArray[Any], pitch: int
) -> list[tuple[NDArray[Any], int, tuple[int, int]]]:
    """The 2-D kernels that add up to it, each with its dilation and its padding down the image."""
    (in_time, down, _), centre = layer.dilations, layer.rows_padded
    if weights.shape[2] == 1:
        return [(weights[:, :, 0], down, (centre, centre))]
    reach = in_time * (weights.shape[2] - 1) // 2 * pitch
    offsets = [row * down - centre for row in range(weights.shape[3])]
    return [
        (weights[:, :, :, row], in_time * pitch, (reach - offset, reach + offset))
        for row, offset in enumerate(offsets)
    ]


def _round_to_blocks(channels: int) -> int:
    return -(-channels // CHANNEL_BLOCK) * CHANNEL_BLOCK


def _padded(values: NDArray[Any], *sizes: int, fill: float = 0) -> NDArray[Any]:
    """Its first axes, each up to at least that size."""
    more = [(0, max(0, size - had)) for size, had in zip(sizes, values.shape, strict=False)]
    return np.pad(values, more + [(0, 0)] * (values.ndim - len(more)), constant_values=fill)


def _integers(*values: int) -> NDArray[np.int64]:
    return np.array(values, np.int64)
