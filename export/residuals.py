"""Finding the skip connections that TensorRT can fuse into an INT8 convolution.

A convolution, the Add after it and a ReLU become one kernel. That kernel gives INT8 to the next
layer only if the Add's other input, the residual, is INT8 too. The convolution's own output must
have no Q/DQ pair, which would split the kernel.
"""

from collections import defaultdict

import onnx


def residual_inputs(graph: onnx.GraphProto, quantised: set[int]) -> dict[int, int]:
    """Map the index of each such Add to the one of its two inputs that is the residual.

    `quantised` has the indices of the INT8 layers.
    """
    nodes = list(graph.node)
    maker = {name: index for index, node in enumerate(nodes) for name in node.output}
    readers = defaultdict(list)
    depth = {graph.input[0].name: 0}  # only of tensors that come from the clips
    for index, node in enumerate(nodes):
        for name in node.input:
            readers[name].append(index)
        if node.op_type != "Shape" and (known := [depth[n] for n in node.input if n in depth]):
            depth |= dict.fromkeys(node.output, max(known) + 1)

    def ends_a_convolution(name: str) -> bool:
        if name not in maker or len(readers[name]) > 1:
            return False
        node = nodes[maker[name]]
        if node.op_type == "BatchNormalization":
            return ends_a_convolution(node.input[0])
        return node.op_type == "Conv" and maker[name] in quantised

    def goes_on_in_int8(name: str) -> bool:
        return any(
            index in quantised
            or (nodes[index].op_type == "Relu" and goes_on_in_int8(nodes[index].output[0]))
            for index in readers[name]
        )

    found = {}
    for index, node in enumerate(nodes):
        is_sum = node.op_type == "Add" and all(name in depth for name in node.input)
        if is_sum and goes_on_in_int8(node.output[0]):
            fusible = [slot for slot in (0, 1) if ends_a_convolution(node.input[slot])]
            if fusible:  # where a skip has a convolution too, the longer branch is the main one
                found[index] = 1 - max((depth[node.input[slot]], slot) for slot in fusible)[1]
    return found
