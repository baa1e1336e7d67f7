"""A network for gradients that is made from an ONNX graph, with none of the model's own code."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from cabinbench.core.errors import EngineError, ExportError, InputError, cause_of
from cabinbench.core.model.bundle import Bundle, Expectation
from cabinbench.core.model.description import ModelCard, ModelDescription
from cabinbench.core.model.input_format import InputFormat
from cabinbench.core.model.outputs import LOGITS
from cabinbench.core.model.source_section import PRECISIONS, Precision, SourceFiles
from cabinbench.core.protocols import Clips
from cabinbench.runtime.agreement import check_agreement

if TYPE_CHECKING:
    from cabinbench.models.network import Network

_GREY_LEVELS = InputFormat(layout="NTHWC", std=(1 / 255,) * 3)  # the graph normalises them itself


@dataclass(frozen=True)
class CheckedGraph:
    """A graph from clips to logits, and what ONNX Runtime answers with it to the probes."""

    content: bytes
    precision: Precision
    card: ModelCard
    probes: Clips
    expectation: Expectation

    @classmethod
    def in_bundle(cls, bundle: Bundle, precision: Precision | None = None) -> "CheckedGraph":
        """The plain graph of this precision, or else the most precise one."""
        entry = bundle.variants(precision or min(bundle.precisions, key=PRECISIONS.index))[0]
        return cls(bundle.files[entry.file], entry.precision, bundle.card, bundle.probes, entry)


def network_from_graph(graph: CheckedGraph) -> "Network":
    """Raises `ExportError` unless the result has a gradient, and gives ONNX Runtime's answers."""
    import onnx
    import torch

    from cabinbench.models.graph_module import GraphModule
    from cabinbench.models.network import Network
    from cabinbench.models.torch_backend import TorchBackend

    try:
        nodes = onnx.load_from_string(graph.content).graph
    except Exception as error:  # protobuf's own
        raise ExportError(f"it isn't ONNX ({cause_of(error, 100)})") from error
    example = torch.tensor(graph.probes[:1]).float()
    name, labels, clip = graph.card.name, graph.card.labels, graph.card.clip
    description = ModelDescription(
        name=name,
        labels=labels,
        clip=clip,
        output="logits",
        input=_GREY_LEVELS,
        source=SourceFiles(onnx=Path(name)),
    )
    module = GraphModule(nodes, example)
    try:
        network = Network(module, description, LOGITS)
        network.card, network.one_at_a_time = graph.card, True  # `GraphModule` loops over clips
        with TorchBackend(network) as backend:
            check_agreement(
                backend, graph.probes, graph.expectation, against="ONNX Runtime", batch=1
            )
        with torch.enable_grad():
            torch.autograd.grad(network(example.requires_grad_()).sum(), example)
    except (EngineError, InputError, RuntimeError) as error:
        raise ExportError(f"its conversion fails the check ({cause_of(error)})") from error
    return network
