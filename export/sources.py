"""A source model as a graph with the bundle's ends, checked against that model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import onnx

from cabinbench.core.errors import EngineError, ExportError
from cabinbench.core.model.bundle import OPSET
from cabinbench.core.model.description import ModelCard, ModelDescription, Precision
from cabinbench.core.model.outputs import Head
from cabinbench.core.model.probes import make_probes
from cabinbench.core.protocols import Clips, Logits
from cabinbench.export.batch import free_batch
from cabinbench.export.graphs import dims_of, opset_of, serialise
from cabinbench.export.onnx_source import load_onnx_source
from cabinbench.export.opset import convert_opset
from cabinbench.export.precision import precision_of
from cabinbench.export.wrapping import wrap
from cabinbench.runtime.agreement import check_agreement, expect, run_singly
from cabinbench.runtime.backends.onnx_runtime import OnnxRuntimeBackend

if TYPE_CHECKING:
    from cabinbench.models.network import Network


@dataclass(frozen=True)
class SourceGraph:
    graph: onnx.ModelProto
    card: ModelCard
    probes: Clips
    probe_logits: Logits
    source_logits: Callable[[Clips], Logits]
    """Runs the model that the graph came from."""
    precise_within: float | None
    libraries: tuple[str, ...] = ()

    @property
    def precision(self) -> Precision:
        return precision_of(self.graph)

    def check(self) -> None:
        precision = self.precision
        with OnnxRuntimeBackend(serialise(self.graph), self.card, precision=precision) as engine:
            expectation = expect(self.probe_logits, precision, within=self.precise_within)
            check_agreement(engine, self.probes, expectation, against="the source model")


def from_network(network: "Network") -> SourceGraph:
    from cabinbench.export.torch_graph import trace
    from cabinbench.models.torch_backend import TorchBackend

    def logits_of(clips: Clips) -> Logits:
        with TorchBackend(network) as backend:
            return run_singly(backend, clips)

    description, mend = network.description, ""
    probes = make_probes(description.clip)
    try:
        graph = wrap(trace(network, probes), description, Head("logits", single=False, cut=False))
        within, known = network.body.head.precise_within, logits_of(probes)
        source = SourceGraph(graph, network.card, probes, known, logits_of, within, ("torch",))
        mend = "; look in forward() for randomness, a branch on a value, or a fixed batch size"
        source.check()
    except (EngineError, ExportError) as error:
        raise ExportError(f"{description.path}: the export failed: {error}{mend}") from error
    return source


def from_onnx(description: ModelDescription) -> SourceGraph:
    file, mend = description.source.onnx, ""
    assert file is not None
    probes = make_probes(description.clip)
    try:
        user = load_onnx_source(file, description)
        probe_logits = user.logits(probes)
        graph = onnx.ModelProto()
        graph.CopyFrom(user.graph)
        if opset_of(graph) != OPSET:
            mend = f"; export it with opset_version={OPSET}"
        if fixed_batch := next(iter(dims_of(graph.graph.input[0])), None):
            mend = f"; its batch is fixed at {fixed_batch}, so export it with a dynamic first axis"
            free_batch(graph)
        graph = wrap(convert_opset(graph), description, user.head)
        card = description.card_with(user.head.card_output)
        source = SourceGraph(
            graph, card, probes, probe_logits, user.logits, user.head.precise_within
        )
        source.check()
    except EngineError as error:
        raise ExportError(f"{file} can't be converted: {error}{mend}") from error
    except ExportError as error:
        raise ExportError(f"{file} can't be converted: {error}") from error
    return source
