"""Tracing a PyTorch model into an ONNX graph."""

import io
import sys
import warnings
from contextlib import redirect_stdout

import onnx
import torch

from cabinbench.core.errors import EngineError, ExportError, cause_of
from cabinbench.core.model.bundle import OPSET
from cabinbench.core.model.outputs import Head
from cabinbench.core.model.probes import make_probes
from cabinbench.core.protocols import Clips, Logits
from cabinbench.export.source_graph import SourceGraph
from cabinbench.export.wrapping import wrap
from cabinbench.models.network import Network
from cabinbench.models.torch_backend import TorchBackend
from cabinbench.runtime.agreement import run_singly

_LOGITS = Head("logits", single=False, cut=False)  # `Network.body` has applied the real head


def graph_from_network(network: Network) -> SourceGraph:
    """Trace the network, and check the graph against it."""

    def logits_of(clips: Clips) -> Logits:
        with TorchBackend(network) as backend:
            return run_singly(backend, clips)

    description, mend = network.description, ""
    probes = make_probes(description.clip)
    try:
        graph = wrap(_trace(network, probes), description, _LOGITS)
        within, known = network.body.head.precise_within, logits_of(probes)
        source = SourceGraph(graph, network.card, probes, known, logits_of, within, ("torch",))
        mend = "; look in forward() for randomness, a branch on a value, or a fixed batch size"
        source.check()
    except (EngineError, ExportError) as error:
        raise ExportError(f"{description.path}: the export failed: {error}{mend}") from error
    return source


def _trace(network: Network, probes: Clips) -> onnx.ModelProto:
    """A graph from the model's own normalised input to logits, for any batch size."""
    example = network.model_input(torch.tensor(probes[:2]).float())
    graph = io.BytesIO()
    fast_attention = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # its fused kernels have no ONNX form
    try:
        # Tracing warns of what might go wrong; the check against the source finds what did.
        with warnings.catch_warnings(), redirect_stdout(sys.stderr):
            warnings.simplefilter("ignore")
            torch.onnx.export(
                network.body,
                (example,),
                graph,  # type: ignore[arg-type]
                dynamo=False,  # the newer exporter returns opset 18 when asked for 17
                opset_version=OPSET,
                input_names=["input"],
                output_names=["output"],
                dynamic_axes={"input": {0: "batch"}, "output": {0: "batch"}},
            )
    except Exception as error:
        raise ExportError(f"PyTorch can't export it at opset {OPSET}: {cause_of(error)}") from error
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_attention)
    return onnx.load_from_string(graph.getvalue())
