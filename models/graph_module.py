"""A bundle's ONNX graph as a PyTorch module.

It is converted for one clip at a time. Every size is then known, so all that doesn't depend on
the clip's values is worked out once: shapes, branches on shapes, and quantised weights.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import onnx
import torch
from torch import Tensor, nn

from cabinbench.core.errors import ExportError, cause_of
from cabinbench.core.model.bundle import INPUT_NAME, OUTPUT_NAME
from cabinbench.models.graph_layers import WHOLE_LEVELS, as_tensor, layer_for
from cabinbench.models.highest_step import HighestStep


@dataclass(frozen=True)
class _Step:
    operator: str
    layer: nn.Module
    inputs: list[str]
    outputs: list[str]

    def run(self, layer: nn.Module, values: Mapping[str, Tensor]) -> dict[str, Tensor]:
        made = layer(*(values[name] if name else None for name in self.inputs))
        results = made if isinstance(made, tuple | list) else [made]
        return dict(zip(self.outputs, results, strict=False))  # a layer may give optional ones too


class _TwiceGelu(nn.Module):
    def forward(self, values: Tensor) -> Tensor:
        return 2 * nn.functional.gelu(values)


def _as_pool_of_steps(node: onnx.NodeProto, step: _Step) -> _Step | None:
    """`over_time: max`, as the export names it after a whole clip's scores or a stream's steps."""
    if node.op_type != "ReduceMax" or not node.name.startswith(("back/", "over_time/")):
        return None
    given = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    layer = HighestStep(given["axes"][0], keepdim=bool(given.get("keepdims", 1)))
    return replace(step, layer=layer)


class _Converter:
    """Runs a graph on an example, and records the steps that depend on the clip."""

    def __init__(self, example: Tensor) -> None:
        self.constants: dict[str, Tensor] = {}
        self.steps: list[_Step] = []
        self._values = {INPUT_NAME: example, WHOLE_LEVELS: torch.tensor(1.0)}
        self._makers: dict[str, _Step] = {}
        self._sizes_are_fixed = True

    def add_graph(self, graph: onnx.GraphProto) -> None:
        for stored in graph.initializer:
            try:
                self._keep_constants({stored.name: as_tensor(stored)})
            except Exception as error:
                raise ExportError(f"its weights can't be read ({cause_of(error, 100)})") from error
        for node in graph.node:
            try:
                self._add_node(node)
            except ExportError:
                raise
            except Exception as error:  # onnx2pytorch and PyTorch may raise anything
                raise ExportError(
                    f"its operator {node.op_type} can't be converted ({cause_of(error, 100)})"
                ) from error

    def _add_node(self, node: onnx.NodeProto) -> None:
        if node.op_type == "If" and node.input[0] in self.constants:
            taken = "then_branch" if self.constants[node.input[0]] else "else_branch"
            branch = next(attribute.g for attribute in node.attribute if attribute.name == taken)
            self.add_graph(branch)
            for inner, outer in zip(branch.output, node.output, strict=True):
                self._add_node(onnx.helper.make_node("Identity", [inner.name], [outer]))
            return
        step = _Step(node.op_type, *layer_for(node, self.constants), list(node.output))
        step = self._as_activation(step) or _as_pool_of_steps(node, step) or step
        made = step.run(step.layer, self._values)
        varies = set(step.inputs) - {"", WHOLE_LEVELS} - self.constants.keys()
        if not varies or (node.op_type in ("Shape", "Size") and self._sizes_are_fixed):
            self._keep_constants(made)
            return
        # An index or a mask that comes from the clip can change the size of what follows.
        self._sizes_are_fixed &= all(v.is_floating_point() for v in made.values())
        self._values |= made
        self._makers |= dict.fromkeys(made, step)
        self.steps.append(step)

    def _keep_constants(self, tensors: Mapping[str, Tensor]) -> None:
        for name, tensor in tensors.items():
            widened = tensor.float() if tensor.dtype == torch.float16 else tensor
            self.constants[name] = self._values[name] = widened.detach()

    def _as_activation(self, step: _Step) -> _Step | None:
        """Exporters write ReLU6, Swish and GELU as arithmetic. As one layer each is faster, and
        guided backpropagation can find it.
        """
        if step.operator == "Clip" and list(map(self._number, step.inputs[1:])) == [0, 6]:
            return replace(step, layer=nn.ReLU6(), inputs=step.inputs[:1])
        if step.operator != "Mul":
            return None
        for values, gate in (step.inputs, step.inputs[::-1]):
            if self._input_of(gate, "Sigmoid") == values:
                return replace(step, layer=nn.SiLU(), inputs=[values])
            scaled = self._input_of(self._input_of(gate, "Add", 1), "Erf")
            if self._input_of(scaled, "Div", math.sqrt(2)) == values:
                return replace(step, layer=_TwiceGelu(), inputs=[values])
        return None

    def _input_of(self, name: str, operator: str, other: float | None = None) -> str:
        """The x for which `name` is `operator(x)` or `operator(x, other)`, or an empty name."""
        maker = self._makers.get(name)
        if maker is None or maker.operator != operator:
            return ""
        fits = other is None or math.isclose(self._number(maker.inputs[1]), other, rel_tol=1e-3)
        return maker.inputs[0] if fits else ""

    def _number(self, name: str) -> float:
        constant = self.constants.get(name)
        return math.nan if constant is None or constant.ndim else float(constant)


class GraphModule(nn.Module):
    """Takes float clips (N, T, H, W, 3) in grey levels, and gives logits.

    `example` is a batch of one clip. If a node can't be converted, `ExportError` names it.
    """

    def __init__(self, graph: onnx.GraphProto, example: Tensor) -> None:
        super().__init__()
        converter = _Converter(example)
        with torch.no_grad():
            converter.add_graph(graph)
        self._steps, self._last_read = _needed(converter.steps)
        self.layers = nn.ModuleList(step.layer for step in self._steps)
        self._is_quantised = any(WHOLE_LEVELS in step.inputs for step in self._steps)
        read = {OUTPUT_NAME}.union(*self._last_read)
        self._constants = [name for name in converter.constants if name in read]
        for index, name in enumerate(self._constants):
            self.register_buffer(f"constant_{index}", converter.constants[name])

    def forward(self, clips: Tensor) -> Tensor:
        return torch.cat([self._logits(clip) for clip in clips.split(1)])

    def _logits(self, clip: Tensor) -> Tensor:
        values = dict(zip(self._constants, self.buffers(recurse=False), strict=True))
        values[INPUT_NAME] = clip
        if self._is_quantised:
            values[WHOLE_LEVELS] = (clip == clip.round()).all().float()
        for step, layer, done in zip(self._steps, self.layers, self._last_read, strict=True):
            values |= step.run(layer, values)
            for name in done:
                del values[name]
        return values[OUTPUT_NAME]


def _needed(steps: Iterable[_Step]) -> tuple[list[_Step], list[set[str]]]:
    """The steps that the logits depend on, and for each the values that no later one reads."""
    kept, last_read, wanted = [], [], {OUTPUT_NAME}
    for step in reversed(list(steps)):
        if wanted.intersection(step.outputs):
            kept.append(step)
            last_read.append(set(step.inputs) - wanted - {""})
            wanted |= last_read[-1]
    return kept[::-1], last_read[::-1]
