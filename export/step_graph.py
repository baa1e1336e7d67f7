"""A streaming model's step as a bundle's graph, whichever kind of source it came from."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import compose, helper

from cabinbench.core.model.bundle import state_names
from cabinbench.core.model.description import ModelDescription
from cabinbench.core.model.outputs import Head
from cabinbench.core.model.steps import of_one_step
from cabinbench.export.graphs import dims_of
from cabinbench.export.wrapping import wrap

_PREFIX = "step/"  # the model's own tensors may have the names that its states are given


def zeros_for(state: onnx.ValueInfoProto, batch: int = 1) -> NDArray[Any]:
    """A state's first value. A size that isn't fixed is taken to be the batch."""
    dtype = helper.tensor_dtype_to_np_dtype(state.type.tensor_type.elem_type)
    return np.zeros([size or batch for size in dims_of(state)], dtype)


def wrap_step(
    model: onnx.ModelProto,
    carry: Mapping[str, str],
    description: ModelDescription,
    head: Head,
    copies: int = 1,
) -> onnx.ModelProto:
    """`carry` maps each state's input to the tensor that feeds it, and the scores are the model's
    first output. The result takes one step of one clip, and its states have fixed shapes.
    """
    step = deepcopy(model)
    weights = {tensor.name: _PREFIX + tensor.name for tensor in model.graph.initializer}
    graph = compose.add_prefix_graph(
        step.graph, _PREFIX, rename_nodes=False, inplace=True, name_map=weights
    )
    del graph.output[1:]
    inputs = {value.name: value for value in model.graph.input}
    for value in [value for value in graph.input if value.name.removeprefix(_PREFIX) in carry]:
        graph.input.remove(value)
    for index, (old, new) in enumerate(carry.items()):
        read, written = state_names(index)
        kind, shape = inputs[old].type.tensor_type.elem_type, zeros_for(inputs[old], copies).shape
        graph.input.append(helper.make_tensor_value_info(read, kind, shape))
        graph.output.append(helper.make_tensor_value_info(written, kind, shape))
        graph.node.insert(0, helper.make_node("Identity", [read], [_PREFIX + old], read))
        graph.node.append(helper.make_node("Identity", [_PREFIX + new], [written], written))
    return wrap(step, of_one_step(description), head, copies)
