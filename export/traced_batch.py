"""Making the batch size dynamic where tracing fixed it, as `int(x.size(0))` and `len(x)` do."""

from copy import deepcopy
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from cabinbench.export.graphs import constant_tensors, drop_unused, set_nodes
from cabinbench.export.wrapping import Chain


def follow_batch(
    traced: onnx.ModelProto, larger: onnx.ModelProto, batch: int, axis: int, per_clip: int
) -> onnx.ModelProto | None:
    """`traced`, with each constant that depends on the batch size worked out from the input.

    It was traced on `batch` clips, and `larger` on one more, so those constants differ between
    the two. Each is taken to grow in step with the batch; the export's check against the source
    shows where one doesn't. Returns None if none differs, or if the graphs differ in other ways.

    Each clip adds `per_clip` to the size of the first input's `axis`.
    """
    model = deepcopy(traced)
    graph = model.graph
    if _outline(graph) != _outline(larger.graph):
        return None
    ours, theirs = constant_tensors(graph), constant_tensors(larger.graph)
    chain = Chain(graph.input[0].name, "batch")
    chain.then("Shape")
    clips = chain.then("Gather", np.array(axis, np.int64))
    if per_clip > 1:
        clips = chain.then("Div", np.array(per_clip, np.int64))
    computed: dict[tuple[str, str], str] = {}
    for node, twin in zip(graph.node, larger.graph.node, strict=True):
        for index, (name, other) in enumerate(zip(node.input, twin.input, strict=True)):
            if name not in ours or other not in theirs:
                continue
            first, second = map(numpy_helper.to_array, (ours[name], theirs[other]))
            if first.shape == second.shape and first.tobytes() == second.tobytes():
                continue
            if (name, other) not in computed:
                if not (result := _compute(chain, clips, first, second, batch)):
                    return None
                computed[name, other] = result
            node.input[index] = computed[name, other]
    if not computed:
        return None
    set_nodes(graph, [*chain.nodes, *graph.node])
    graph.initializer.extend(chain.constants)
    drop_unused(graph)
    return model


def _outline(graph: onnx.GraphProto) -> list[tuple[str, int]]:
    return [(node.op_type, len(node.input)) for node in graph.node]


def _compute(
    chain: Chain, clips: str, first: NDArray[Any], second: NDArray[Any], batch: int
) -> str | None:
    """Add nodes that give `first` for `batch` clips, and `second` for one more."""

    def in_step(small: NDArray[Any], large: NDArray[Any]) -> str:
        chain.apply("Mul", clips, np.asarray(large - small))
        return chain.then("Add", np.asarray(small - batch * (large - small)))

    if first.shape == second.shape:
        return in_step(first, second) if first.dtype == np.int64 else None
    if first.ndim != second.ndim or not first.size:
        return None
    shapes = [np.array(values.shape, np.int64) for values in (first, second)]
    # The same for each clip, such as a recurrent layer's first state.
    one = first[tuple(slice(None) if same else slice(1) for same in shapes[0] == shapes[1])]
    if (first == one).all():
        shape = in_step(*shapes)
        chain.constants.append(numpy_helper.from_array(one, f"{shape}/values"))
        return chain.apply("Expand", f"{shape}/values", shape)
    # The index of each clip, as an assignment to a slice uses.
    if first.dtype == np.int64 and np.array_equal(first.ravel(), np.arange(first.size)):
        shape, zero = in_step(*shapes), f"{chain.end}/zero"
        chain.constants.append(numpy_helper.from_array(np.array(0, np.int64), zero))
        count = in_step(np.array(first.size, np.int64), np.array(second.size, np.int64))
        chain.apply("Range", zero, count, np.array(1, np.int64))
        return chain.then("Reshape", shape)
    return None
