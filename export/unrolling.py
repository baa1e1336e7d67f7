"""A streaming graph as one that takes a whole clip, for gradients through all its steps."""

from copy import deepcopy

import numpy as np
import onnx
from onnx import helper, numpy_helper

from cabinbench.core.model.bundle import INPUT_NAME, OUTPUT_NAME, state_names
from cabinbench.core.model.description import ModelCard
from cabinbench.export.graphs import graphs_in, names_read_by
from cabinbench.export.step_graph import zeros_for
from cabinbench.export.wrapping import Chain, bundle_graph


def unroll(step: onnx.ModelProto, card: ModelCard) -> onnx.ModelProto:
    """A copy of the step for each `state.frames` of the clip. They share all that is constant."""
    assert card.state is not None
    varying, nodes, repeated = {value.name for value in step.graph.input}, [], []
    for node in step.graph.node:
        if varying.isdisjoint(names_read_by(node)):
            nodes.append(node)
        else:
            repeated.append(node)
            varying.update(name for inner in _within(node) for name in inner.output if name)
    states = step.graph.input[1:]
    constants = [numpy_helper.from_array(zeros_for(value), value.name) for value in states]
    carried, logits = {value.name: value.name for value in states}, []
    for first in range(0, card.clip.frames, card.state.frames):
        cut = Chain(INPUT_NAME, f"frame_{first}")
        bounds = (np.array([n], np.int64) for n in (first, first + card.state.frames, 1))
        names = {name: f"frame_{first}/{name}" for name in varying} | carried
        names[INPUT_NAME] = cut.then("Slice", *bounds)
        nodes += [*cut.nodes, *(_renamed(node, names) for node in repeated)]
        constants += cut.constants
        carried = {old: names.get(new, new) for old, new in map(state_names, range(len(states)))}
        logits.append(names[OUTPUT_NAME])
    pool = Chain(logits[-1], "over_time")
    if card.over_time == "last":
        pool.then("Identity")
    else:
        pool.apply("Concat", *logits, axis=0)
        pool.then("ReduceMax" if card.over_time == "max" else "ReduceMean", axes=[0])
    pool.nodes[-1].output[0] = OUTPUT_NAME
    graph = bundle_graph([*nodes, *pool.nodes], card, one_at_a_time=True)
    graph.initializer.extend((*step.graph.initializer, *constants))
    return helper.make_model(graph, opset_imports=step.opset_import, ir_version=step.ir_version)


def _bodies(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [body for each in node.attribute if each.HasField("g") for body in graphs_in(each.g)]


def _within(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """The node, and those in its branches and loops."""
    return [node, *(inner for body in _bodies(node) for inner in body.node)]


def _renamed(node: onnx.NodeProto, names: dict[str, str]) -> onnx.NodeProto:
    copy = deepcopy(node)
    for inner in _within(copy):
        inner.ClearField("name")
        inner.input[:] = [names.get(name, name) for name in inner.input]
        inner.output[:] = [names.get(name, name) for name in inner.output]
    for value in (value for body in _bodies(copy) for value in body.output):
        value.name = names.get(value.name, value.name)
    return copy
