"""Tracing one step of a streaming PyTorch model into an ONNX graph."""

import torch
from torch import Tensor, nn

from cabinbench.core.errors import EngineError, ExportError
from cabinbench.core.model.outputs import LOGITS
from cabinbench.core.model.probes import make_probes
from cabinbench.core.protocols import Clips, Logits
from cabinbench.export.source_graph import SourceGraph
from cabinbench.export.step_graph import wrap_step
from cabinbench.export.torch_source import trace
from cabinbench.models.streaming_network import StreamingNetwork
from cabinbench.models.torch_backend import TorchBackend

_MEND = (
    "a step must do the same whatever its frames and its state hold, with all of its state in "
    "tensors; use torch.where in place of 'if'"
)


class _FlatStep(nn.Module):
    """Takes each pathway and then each state. Gives the logits and then each next state."""

    def __init__(self, network: StreamingNetwork, pathways: int) -> None:
        super().__init__()
        self.network, self._pathways = network, pathways

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        inputs, state = tensors[: self._pathways], tensors[self._pathways :]
        logits, after = self.network.step(list(inputs), list(state))
        return (logits, *after)


def graph_from_streaming_network(network: StreamingNetwork) -> SourceGraph:
    """Trace a step, and check the graph against the network on whole clips."""

    def logits_of(clips: Clips) -> Logits:
        with TorchBackend(network) as backend:
            return backend.run(clips)

    description, probes = network.description, make_probes(network.description.clip)
    inputs = network.model_inputs(torch.tensor(probes[:1, : network.step_frames]).float())
    failed, zeros = f"{description.path}: the export failed", network.carrier.zeros()
    try:
        step = _FlatStep(network, len(inputs)).eval()
        traced, known = trace(step, [*inputs, *zeros], network.carrier.module), logits_of(probes)
    except (EngineError, ExportError) as error:
        raise ExportError(f"{failed}: {error}") from error
    # A tensor that the model keeps but never reads again is no input of the graph.
    read = {value.name for value in traced.graph.input}
    written = enumerate(traced.graph.output[1:], len(inputs))
    carry = {f"input_{n}": value.name for n, value in written if f"input_{n}" in read}
    try:
        graph, within = (
            wrap_step(traced, carry, description, LOGITS),
            network.body.head.precise_within,
        )
        source = SourceGraph(graph, network.card, probes, known, logits_of, within, ("torch",))
        source.check(batch=1)
    except (EngineError, ExportError) as error:
        raise ExportError(f"{failed}: {error}; {_MEND}") from error
    return source
