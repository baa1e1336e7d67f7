"""Making the batch size dynamic in a graph that was exported with a fixed one."""

import numpy as np
import onnx
from onnx import numpy_helper, shape_inference

from cabinbench.export.graphs import dims_of, integer_constants


def free_batch(model: onnx.ModelProto) -> None:
    """Put -1 in the first axis of each Reshape that gives the clips' data a constant shape.

    That is right where the batch stays outermost, as in most convolutional models. The
    export's check against the source shows where it isn't.
    """
    graph = model.graph
    inferred = shape_inference.infer_shapes(model, data_prop=True).graph
    shapes = {value.name: dims_of(value) for value in (*inferred.value_info, *inferred.output)}
    constants = integer_constants(graph)
    from_clips = {value.name for value in graph.input}
    for node in graph.node:
        if node.op_type == "Shape" or from_clips.isdisjoint(node.input):
            continue
        from_clips.update(node.output)
        sizes = shapes.get(node.output[0])
        if node.op_type == "Reshape" and node.input[1] in constants and sizes and all(sizes):
            node.input[1] = f"{node.output[0]}/any_batch"
            target = np.array([-1, *sizes[1:]], np.int64)
            graph.initializer.append(numpy_helper.from_array(target, node.input[1]))
