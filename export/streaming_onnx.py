"""A user's ONNX file whose graph is one step of a streaming model."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from cabinbench.core.errors import EngineError, ExportError, InputError, suggest
from cabinbench.core.model.description import ModelDescription
from cabinbench.core.model.outputs import Inputs, model_inputs
from cabinbench.core.model.probes import make_probes
from cabinbench.core.model.steps import of_one_step, pool_steps, steps_in_a_clip
from cabinbench.core.protocols import Clip, Clips, Logits
from cabinbench.export.graphs import precision_of
from cabinbench.export.onnx_inputs import check_inputs
from cabinbench.export.onnx_source import OnnxModel, keep_one_output, read_onnx
from cabinbench.export.opset import convert_opset
from cabinbench.export.source_graph import SourceGraph
from cabinbench.export.step_graph import wrap_step, zeros_for
from cabinbench.runtime.backends.onnx_runtime import open_session, reporting_failure


def graph_from_streaming_onnx(file: Path, description: ModelDescription) -> SourceGraph:
    """Convert the step to a bundle's graph, and check it against the file on whole clips."""
    model = read_onnx(file)
    try:
        theirs, probes = _StreamingGraph(model, file, description), make_probes(description.clip)
        head, known = theirs.first_step.head, theirs.logits(probes)
        copies = theirs.first_step.batch.copies
        graph = wrap_step(convert_opset(deepcopy(model)), theirs.carry, description, head, copies)
        card = description.card_with(head.card_output)
        source = SourceGraph(graph, card, probes, known, theirs.logits, head.precise_within)
        source.check(batch=1)
    except (EngineError, ExportError) as error:
        raise ExportError(f"{file} can't be converted: {error}") from error
    return source


class _StreamingGraph:
    """Runs the user's graph as their own code would. It makes the scores `model`'s first output."""

    def __init__(self, model: onnx.ModelProto, file: Path, description: ModelDescription) -> None:
        self._description, self.carry = description, _find_carry(model.graph, file, description)
        step, inputs = of_one_step(description), {value.name: value for value in model.graph.input}
        self._frames = [value for name, value in inputs.items() if name not in self.carry]
        copies = check_inputs(self._frames, step).copies
        self._zeros = {name: zeros_for(inputs[name], copies) for name in self.carry}
        self.first_step = OnnxModel.examine(self._from_zeros(model, file), step)
        scores = _add_cut_scores(model.graph, self.first_step.model.graph)
        model.graph.output.insert(0, scores)
        self._outputs = [scores.name, *self.carry.values()]
        self._session = open_session(model.SerializeToString(), half=precision_of(model) == "fp16")

    def logits(self, clips: Clips) -> Logits:
        return np.stack([self._of_clip(clip) for clip in clips])

    def _from_zeros(self, model: onnx.ModelProto, file: Path) -> onnx.ModelProto:
        """The first step alone, which is an ordinary model."""
        first = deepcopy(model)
        graph = first.graph
        graph.ClearField("input")
        graph.input.extend(self._frames)
        graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in self._zeros.items())
        # The scores themselves may be what is carried.
        others = [v for v in model.graph.output if v.name not in self.carry.values()]
        if others and all(value.name != "logits" for value in graph.output):
            graph.ClearField("output")
            graph.output.extend(others)
        keep_one_output(first, file)
        return first

    def _of_clip(self, clip: Clip) -> Logits:
        states, first = dict(self._zeros), self.first_step

        def run(inputs: Inputs) -> NDArray[np.float32]:
            feed = {
                value.name: frames.astype(
                    helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
                )
                for value, frames in zip(self._frames, inputs, strict=True)
            }
            with reporting_failure():
                scores, *after = self._session.run(self._outputs, feed | states)
            for name, state in zip(self.carry, after, strict=True):
                self._check_fits(name, state)
                states[name] = state
            return np.asarray(scores, np.float32)

        steps = np.split(clip[None], steps_in_a_clip(self._description), axis=1)
        answers = (first.batch.answer(model_inputs(s, first.description.input), run) for s in steps)
        rows = [first.head.logits(answer[None])[0] for answer in answers]
        return pool_steps(np.stack(rows), self._description.over_time)

    def _check_fits(self, name: str, state: NDArray[Any]) -> None:
        zeros = self._zeros[name]
        if (state.shape, state.dtype) != (zeros.shape, zeros.dtype):
            raise InputError(
                f"{self._description.path}: state.carry: '{name}' takes {zeros.dtype} of shape "
                f"{zeros.shape}, but '{self.carry[name]}' gives {state.dtype} of shape "
                f"{state.shape}; pair each input with its own output, and keep its size fixed"
            )


def _find_carry(
    graph: onnx.GraphProto, file: Path, description: ModelDescription
) -> dict[str, str]:
    """`state.carry` as the graph spells it, since a YAML file's keys are read in lower case."""
    assert description.state is not None
    inputs, outputs = ([value.name for value in ends] for ends in (graph.input, graph.output))
    where, listed = f"{description.path}: state.carry", description.state.carry
    if not listed:
        raise InputError(
            f"{where} is missing; {file} has the inputs {inputs} and the outputs {outputs}, "
            "so pair each state's input with the output that feeds it, as in {h: h_next}"
        )

    def spelt(name: str, names: list[str], kind: str) -> str:
        found = [name] if name in names else [n for n in names if n.lower() == name.lower()]
        if len(found) != 1:
            raise InputError(f"{where}: {file} has no {kind} '{name}'; {suggest(name, names)}")
        return found[0]

    return {spelt(a, inputs, "input"): spelt(b, outputs, "output") for a, b in listed.items()}


def _add_cut_scores(graph: onnx.GraphProto, cut: onnx.GraphProto) -> onnx.ValueInfoProto:
    """Add the scores as `cut` computes them, which may be without a last softmax or sigmoid.

    The graph's own nodes stay, since a state may be made from the probabilities.
    """
    copied: dict[str, str] = {}
    for own, node in zip(list(graph.node), cut.node, strict=True):
        if own.op_type != node.op_type or not copied.keys().isdisjoint(node.input):
            copied |= {name: f"{name}/cut" for name in node.output if name}
            twin = graph.node.add()
            twin.CopyFrom(node)
            twin.name = f"{node.name or node.output[0]}/cut"
            twin.input[:] = [copied.get(name, name) for name in node.input]
            twin.output[:] = [copied.get(name, name) for name in node.output]
    scores: onnx.ValueInfoProto = deepcopy(cut.output[0])
    source, scores.name = copied.get(scores.name, scores.name), f"{scores.name}/scores"
    graph.node.append(helper.make_node("Identity", [source], [scores.name], scores.name))
    return scores
